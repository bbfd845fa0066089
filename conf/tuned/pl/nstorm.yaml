# @package _global_
# From scripts/tune.py, with 100 trials.
method:
  c1: 0.633
  c2: 1.28
  gamma: 0.0617
  lam: 0.462
  m: 2.24
