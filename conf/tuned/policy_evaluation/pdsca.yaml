# @package _global_
# From scripts/tune.py, with 100 trials.
method:
  c1: 0.459
  c2: 1.0
  gamma: 63.0
  lam: 0.664
  m: 31.1
  v_weight: 0.739
