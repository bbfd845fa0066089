# @package _global_
# From scripts/tune.py, with 100 trials.
method:
  c1: 10.0
  c2: 0.1
  gamma: 5.31
  m: 6.48
