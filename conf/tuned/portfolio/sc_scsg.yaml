# @package _global_
# From scripts/tune.py, with 100 trials.
method:
  epsilon: 0.00048828125
  pairs: 32
  scale: 0.193
