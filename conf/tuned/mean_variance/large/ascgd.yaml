# @package _global_
# From scripts/tune.py, with 100 trials.
method:
  c1: 0.0629
  gamma: 2.68
  m: 7.58
