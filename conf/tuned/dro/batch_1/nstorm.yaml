# @package _global_
# From scripts/tune.py, with 100 trials.
method:
  c1: 11.1
  gamma: 0.219
  m: 6.05
  schedule: linear
