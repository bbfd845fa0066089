# @package _global_
# From scripts/tune.py, with 100 trials.
method:
  c1: 46.2
  gamma: 0.243
  m: 41.8
  rho: 0.000173
  schedule: linear
  tau: 0.9384
