# @package _global_
defaults:
  - override /dataset: none

trainer:
  steps: 5000

task:
  _target_: nstorm.tasks.pl.PL
  name: pl
  size: 10
  sigma: 1.0
  seed: 0 # of M and c
