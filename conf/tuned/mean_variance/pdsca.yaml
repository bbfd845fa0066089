# @package _global_
# From scripts/tune.py, with 100 trials.
method:
  c1: 8.43
  c2: 1.0
  gamma: 0.336
  m: 84.8
  v_weight: 0.0564
