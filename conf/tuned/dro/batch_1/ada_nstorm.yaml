# @package _global_
# From scripts/tune.py, with 100 trials.
method:
  c1: 5.04
  gamma: 0.013
  m: 287.0
  rho: 0.000134
  schedule: linear
  tau: 0.9707
