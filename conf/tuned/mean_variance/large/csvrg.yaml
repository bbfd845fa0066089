# @package _global_
# From scripts/tune.py, with 100 trials.
method:
  pairs: 1024
  scale: 4.74
