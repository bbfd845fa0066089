# @package _global_
# From scripts/tune.py, with 100 trials.
method:
  c1: 12.0
  gamma: 0.0327
  m: 30.2
  rho: 0.000538
  schedule: linear
  tau: 0.9805
