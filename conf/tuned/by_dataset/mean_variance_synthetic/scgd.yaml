# @package _global_
# From scripts/tune.py, with 100 trials.
method:
  c1: 2.57
  c2: 0.1
  gamma: 3.98
  m: 0.712
