# @package _global_
# From scripts/tune.py, with 100 trials.
method:
  c1: 5.62
  gamma: 34.2
  lam: 0.98
  m: 40.1
  schedule: linear
