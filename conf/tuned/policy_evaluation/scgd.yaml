# @package _global_
# From scripts/tune.py, with 100 trials.
method:
  c1: 0.171
  c2: 0.3
  gamma: 800.0
  lam: 0.813
  m: 8.99
