# @package _global_
# From scripts/tune.py, with 100 trials.
method:
  beta1: 0.041
  beta2: 0.99896
  eps: 3.4e-09
  lr: 0.0349
