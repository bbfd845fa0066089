# @package _global_
# From scripts/tune.py, with 100 trials.
method:
  c1: 0.269
  c2: 0.3
  gamma: 0.0811
  lam: 0.03
  m: 3.78
  rho: 0.0253
  tau: 0.9326
