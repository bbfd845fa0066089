# @package _global_
# From scripts/tune.py, with 100 trials.
method:
  c1: 90.6
  gamma: 0.155
  m: 106.0
  rho: 0.01
  schedule: linear
  tau: 0.99548
