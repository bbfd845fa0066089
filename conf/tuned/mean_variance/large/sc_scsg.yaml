# @package _global_
# From scripts/tune.py, with 100 trials.
method:
  epsilon: 0.001953125
  pairs: 32
  scale: 0.0925
