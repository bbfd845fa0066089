# @package _global_
# From scripts/tune.py, with 100 trials.
method:
  c1: 0.96
  c2: 1.0
  gamma: 0.0103
  m: 16.6
  rho: 0.00763
  tau: 0.999556
