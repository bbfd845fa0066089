# @package _global_
# From scripts/tune.py, with 100 trials.
method:
  c1: 0.0225
  c2: 0.1
  gamma: 0.00237
  m: 5.22
