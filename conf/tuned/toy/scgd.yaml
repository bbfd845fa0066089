# @package _global_
# From scripts/tune.py, with 100 trials.
method:
  c1: 1.12
  c2: 1.0
  gamma: 0.000991
  lam: 0.772
  m: 11.6
