# @package _global_
# From scripts/tune.py, with 100 trials.
method:
  c1: 1.84
  c2: 0.618
  gamma: 0.000132
  lam: 0.139
  m: 4.96
