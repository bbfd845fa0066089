# @package _global_
# From scripts/tune.py, with 100 trials.
method:
  c1: 1.59
  c2: 0.3
  gamma: 0.000771
  lam: 0.163
  m: 60.3
