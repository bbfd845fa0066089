# @package _global_
# From scripts/tune.py, with 100 trials.
method:
  c1: 56.1
  gamma: 2.84
  m: 101.0
  schedule: linear
