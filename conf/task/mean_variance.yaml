# @package _global_
defaults:
  - override /dataset: synthetic

trainer:
  steps: 5000

task:
  _target_: nstorm.tasks.mean_variance.MeanVariance
  name: mean_variance
  risk: 1.0
  batch_size: 16 # for the single-loop methods
