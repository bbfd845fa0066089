# @package _global_
# From scripts/tune.py, with 100 trials.
method:
  c1: 2.44
  c2: 3.0
  gamma: 1.03
  m: 6.54
