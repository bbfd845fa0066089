# @package _global_
# From scripts/tune.py, with 100 trials.
method:
  c1: 0.445
  gamma: 0.595
  m: 148.0
  schedule: linear
  v_weight: 0.42
