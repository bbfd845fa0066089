# @package _global_
# From scripts/tune.py, with 100 trials.
method:
  c1: 2.42
  c2: 0.27
  gamma: 0.0129
  lam: 0.0273
  m: 29.2
  rho: 2.45e-06
  schedule: linear
  tau: 0.695
