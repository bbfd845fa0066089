# @package _global_
# From scripts/tune.py, with 100 trials.
method:
  c1: 0.458
  c2: 1.0
  gamma: 60.9
  lam: 14.9
  m: 1.09
