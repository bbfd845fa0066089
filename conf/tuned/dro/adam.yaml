# @package _global_
# From scripts/tune.py, with 100 trials.
method:
  beta1: 0.853
  beta2: 0.926
  eps: 2.18e-08
  lr: 0.0384
