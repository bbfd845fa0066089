# @package _global_
method:
  keep_inner_step: true
  schedule: cosine
  m: 500
  beta: 0.9
  alpha: 0.9
  gamma: 0.5
