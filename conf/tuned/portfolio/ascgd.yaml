# @package _global_
# From scripts/tune.py, with 100 trials.
method:
  c1: 0.39
  gamma: 0.0131
  m: 11.7
