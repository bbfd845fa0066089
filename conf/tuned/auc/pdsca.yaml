# @package _global_
method:
  keep_inner_step: true
  schedule: linear
  warmup: 0.2
  m: 500
  beta: 0.9
  gamma: 0.5
