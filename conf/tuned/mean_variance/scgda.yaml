# @package _global_
# From scripts/tune.py, with 100 trials.
method:
  c1: 49.1
  c2: 1.0
  gamma: 0.273
  m: 229.0
