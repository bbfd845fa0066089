# @package _global_
# From scripts/tune.py, with 100 trials.
method:
  c1: 20.5
  gamma: 9.74
  lam: 0.186
  m: 11.4
  schedule: linear
