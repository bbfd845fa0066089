# @package _global_
# From scripts/tune.py, with 100 trials.
method:
  c1: 0.118
  c2: 0.1
  gamma: 0.013
  m: 5.96
