# @package _global_
# From scripts/tune.py, with 100 trials.
method:
  pairs: 32
  scale: 4.23
