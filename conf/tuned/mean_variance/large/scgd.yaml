# @package _global_
# From scripts/tune.py, with 100 trials.
method:
  c1: 3.22
  c2: 0.1
  gamma: 3.59
  m: 2.48
