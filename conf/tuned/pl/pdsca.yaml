# @package _global_
# From scripts/tune.py, with 100 trials.
method:
  c1: 2.37
  c2: 1.0
  gamma: 0.0209
  lam: 0.252
  m: 28.8
  v_weight: 0.178
