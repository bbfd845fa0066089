# @package _global_
# From scripts/tune.py, with 100 trials.
method:
  c1: 1.67
  c2: 0.1
  gamma: 0.0857
  m: 468.0
  v_weight: 0.000337
