# @package _global_
# From scripts/tune.py, with 100 trials.
method:
  c1: 8.36
  gamma: 0.686
  m: 0.679
