# @package _global_
# From scripts/tune.py, with 100 trials.
method:
  c1: 0.00753
  c2: 0.1
  gamma: 0.00679
  m: 32.5
