# @package _global_
defaults:
  - override /dataset: none

trainer:
  steps: 200

task:
  _target_: nstorm.tasks.toy.Toy
  name: toy
  sigma: 0.5 # the standard deviation of the noise on every value and gradient
  x0: 1.0
  y0: -2.0
