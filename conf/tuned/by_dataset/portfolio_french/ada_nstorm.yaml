# @package _global_
# From scripts/tune.py, with 100 trials.
method:
  c1: 0.136
  c2: 0.3
  gamma: 1.62
  lam: 0.03
  m: 2850.0
  rho: 6.86e-05
  tau: 0.9572
