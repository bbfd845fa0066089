# @package _global_
# From scripts/tune.py, with 100 trials.
method:
  c1: 0.153
  c2: 0.3
  gamma: 0.129
  m: 1090.0
