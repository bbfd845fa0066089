# @package _global_
# From scripts/tune.py, with 100 trials.
method:
  c1: 0.258
  gamma: 987.0
  m: 10.5
