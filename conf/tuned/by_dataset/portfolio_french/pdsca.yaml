# @package _global_
# From scripts/tune.py, with 100 trials.
method:
  c1: 2.32
  c2: 0.1
  gamma: 0.085
  m: 150.0
  v_weight: 0.000409
