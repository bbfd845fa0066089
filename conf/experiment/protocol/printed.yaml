# @package _global_
# The paper's protocol with the methods as it prints them: the inner step is a plain look-ahead.
defaults:
  - paper
  - _self_

method:
  keep_inner_step: false

task:
  inner_momentum: 0.0
  inner_weight_decay: 0.0
  weight_decay: 1.0e-4
  rescale_loss: false
