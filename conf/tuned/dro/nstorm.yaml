# @package _global_
# From scripts/tune.py, with 100 trials.
method:
  c1: 54.9
  c2: 1.35
  gamma: 4.18 # half of the winner, with which one of the reported seeds diverged
  lam: 2.93
  m: 268.0
  schedule: linear
