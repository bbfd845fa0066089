# @package _global_
# From scripts/tune.py, with 100 trials.
method:
  epsilon: 6.103515625e-05
  pairs: 2
  scale: 4.91
