# @package _global_
# From scripts/tune.py, with 100 trials.
method:
  c1: 75.9
  gamma: 3.52
  m: 1280.0
  schedule: linear
