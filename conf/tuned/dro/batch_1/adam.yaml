# @package _global_
# From scripts/tune.py, with 100 trials.
method:
  beta1: 0.757
  beta2: 0.999848
  eps: 6.82e-08
  lr: 0.0137
