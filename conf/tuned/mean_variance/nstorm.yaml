# @package _global_
# From scripts/tune.py, with 100 trials.
method:
  c1: 0.164
  c2: 0.3
  gamma: 3.54
  m: 130.0
