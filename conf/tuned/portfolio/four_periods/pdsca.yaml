# @package _global_
# From scripts/tune.py, with 100 trials.
method:
  c1: 0.86
  c2: 0.1
  gamma: 0.109
  lam: 39.9
  m: 10.3
  v_weight: 0.000356
