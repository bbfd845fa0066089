# @package _global_
# From scripts/tune.py, with 100 trials.
method:
  c1: 23.7
  c2: 10.0
  gamma: 0.0925
  m: 12.5
