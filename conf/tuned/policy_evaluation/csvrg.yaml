# @package _global_
# From scripts/tune.py, with 100 trials.
method:
  pairs: 8
  scale: 1620.0
