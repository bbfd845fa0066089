# @package _global_
# From scripts/tune.py, with 100 trials.
method:
  c1: 0.132
  c2: 0.382
  gamma: 0.151
  lam: 0.0697
  m: 23.1
