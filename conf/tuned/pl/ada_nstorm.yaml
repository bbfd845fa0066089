# @package _global_
# From scripts/tune.py, with 100 trials.
method:
  c1: 0.37
  c2: 0.238
  gamma: 0.154
  lam: 1.07
  m: 16.5
  rho: 0.22
  tau: 0.9048
