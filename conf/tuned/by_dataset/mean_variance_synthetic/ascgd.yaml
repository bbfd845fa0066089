# @package _global_
# From scripts/tune.py, with 100 trials.
method:
  c1: 2.89
  gamma: 3.35
  m: 4.9
