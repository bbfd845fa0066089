# @package _global_
# From scripts/tune.py, with 100 trials.
method:
  c1: 0.43
  c2: 0.0637
  gamma: 0.0604
  lam: 0.000205
  m: 89.4
  rho: 3.14e-06
  tau: 0.99731
