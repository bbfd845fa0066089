# @package _global_
method:
  warmup: 0.02

task:
  batch_limit: 64
  oversampling: 3.75
  whiten: true
  inner_optimiser: muon
  inner_lr: 0.025
  inner_weight_decay: 0.06
  cutout: 0.0
  mirror_scores: ${task.flip}

trainer:
  epochs: 12
