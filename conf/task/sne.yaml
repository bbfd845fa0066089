# @package _global_
defaults:
  - override /dataset: digits

trainer:
  steps: 1500

task:
  _target_: nstorm.tasks.sne.SNE
  name: sne
  points: 200
  perplexity: 30
  batch_size: 16 # for the single-loop methods
  floor: 1.0 # the lower bound on an estimated normaliser
  seed: 0 # selects the images
