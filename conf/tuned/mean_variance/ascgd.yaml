# @package _global_
# From scripts/tune.py, with 100 trials.
method:
  c1: 0.97
  gamma: 4.02
  m: 8.15
