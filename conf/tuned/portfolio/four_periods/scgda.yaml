# @package _global_
# From scripts/tune.py, with 100 trials.
method:
  c1: 0.136
  c2: 0.1
  gamma: 0.0134
  lam: 0.288
  m: 2.03
