# @package _global_
# From scripts/tune.py, with 100 trials.
method:
  c1: 34.0
  c2: 10.0
  gamma: 0.0722
  m: 18.8
  v_weight: 0.0419
