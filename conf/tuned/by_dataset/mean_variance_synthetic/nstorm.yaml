# @package _global_
# From scripts/tune.py, with 100 trials.
method:
  c1: 0.126
  c2: 0.3
  gamma: 2.55
  m: 33.5
