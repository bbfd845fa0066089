# @package _global_
# From scripts/tune.py, with 100 trials.
method:
  c1: 49.7
  gamma: 3.98
  m: 161.0
  schedule: linear
  v_weight: 0.253
