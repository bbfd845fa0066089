# @package _global_
# From scripts/tune.py, with 100 trials.
method:
  c1: 0.526
  c2: 0.576
  gamma: 0.00247
  lam: 0.243
  m: 44.2
  rho: 0.000628
  tau: 0.9605
