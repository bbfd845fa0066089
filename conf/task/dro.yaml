# @package _global_
defaults:
  - override /dataset: digits

trainer:
  steps: 1000

task:
  _target_: nstorm.tasks.dro.DRO
  name: dro
  by_class: true # false has one group, and no dual
  temperature: 0.5
  mu: 1.0 # the penalty on the distance of the groups' weights from 1/K
  weight_decay: 0.01
  hidden_size: 16
  batch_size: 4 # images from each group in a step
  seed: 0 # of the initial weights
