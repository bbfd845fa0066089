# @package _global_
# From scripts/tune.py, with 100 trials.
method:
  c1: 0.183
  c2: 4.91
  gamma: 0.00619
  lam: 5.18e-06
  m: 112.0
  rho: 3.81e-06
  tau: 0.999067
