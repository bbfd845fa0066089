# @package _global_
# From scripts/tune.py, with 100 trials.
method:
  c1: 1.6
  c2: 0.3
  gamma: 0.000216
  lam: 0.133
  m: 15.7
  v_weight: 0.053
