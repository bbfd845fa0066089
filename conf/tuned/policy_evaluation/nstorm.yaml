# @package _global_
# From scripts/tune.py, with 100 trials.
method:
  c1: 0.17
  c2: 0.0862
  gamma: 179.0
  lam: 0.138
  m: 1.96
