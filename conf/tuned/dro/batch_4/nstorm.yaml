# @package _global_
# From scripts/tune.py, with 100 trials.
method:
  c1: 51.6
  gamma: 0.565
  m: 456.0
  schedule: linear
