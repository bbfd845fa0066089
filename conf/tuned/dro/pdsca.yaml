# @package _global_
# From scripts/tune.py, with 100 trials.
method:
  c1: 26.0
  gamma: 23.1
  lam: 3.89
  m: 647.0
  schedule: linear
  v_weight: 0.135
