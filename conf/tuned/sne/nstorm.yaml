# @package _global_
# From scripts/tune.py, with 100 trials.
method:
  c1: 0.519
  c2: 1.0
  gamma: 0.092
  m: 32.7
