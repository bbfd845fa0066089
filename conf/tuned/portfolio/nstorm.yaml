# @package _global_
# The first of 100 trials of scripts/tune.py. The winner ends 21% lower, but suits short runs less.
method:
  c1: 0.3
  c2: 0.3
  gamma: 0.09
  m: 500
