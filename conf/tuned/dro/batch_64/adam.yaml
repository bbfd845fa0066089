# @package _global_
# From scripts/tune.py, with 100 trials.
method:
  beta1: 0.828
  beta2: 0.9453
  eps: 5.53e-09
  lr: 0.0375
