# @package _global_
# From scripts/tune.py, with 100 trials.
method:
  c1: 0.182
  c2: 0.3
  gamma: 0.231
  m: 24.8
