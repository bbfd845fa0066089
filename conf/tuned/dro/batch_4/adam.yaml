# @package _global_
# From scripts/tune.py, with 100 trials.
method:
  beta1: 0.9555
  beta2: 0.999734
  eps: 2.22e-08
  lr: 0.0248
