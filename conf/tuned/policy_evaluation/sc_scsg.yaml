# @package _global_
# From scripts/tune.py, with 100 trials.
method:
  epsilon: 0.001953125
  pairs: 8
  scale: 1590.0
