# @package _global_
# From scripts/tune.py, with 100 trials.
method:
  c1: 16.7
  gamma: 0.609
  m: 333.0
  schedule: linear
  v_weight: 0.469
