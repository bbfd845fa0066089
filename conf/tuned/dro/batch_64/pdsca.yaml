# @package _global_
# From scripts/tune.py, with 100 trials.
method:
  c1: 37.6
  gamma: 6.53
  m: 113.0
  schedule: linear
  v_weight: 0.134
