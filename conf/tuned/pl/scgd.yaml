# @package _global_
# From scripts/tune.py, with 100 trials.
method:
  c1: 0.487
  c2: 0.3
  gamma: 0.319
  lam: 3.05
  m: 49.6
