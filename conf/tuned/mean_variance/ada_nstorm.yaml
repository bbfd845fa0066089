# @package _global_
# From scripts/tune.py, with 100 trials.
method:
  c1: 0.149
  c2: 0.1
  gamma: 0.00816
  m: 32.8
  rho: 0.00204
  tau: 0.867
