# @package _global_
# From scripts/tune.py, with 100 trials.
method:
  epsilon: 0.000244140625
  pairs: 1
  scale: 2.38
