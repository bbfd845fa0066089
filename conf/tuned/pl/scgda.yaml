# @package _global_
# From scripts/tune.py, with 100 trials.
method:
  c1: 1.33
  c2: 1.0
  gamma: 0.0189
  lam: 0.134
  m: 0.756
