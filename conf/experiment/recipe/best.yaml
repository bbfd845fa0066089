# @package _global_
method:
  warmup: 0.02

task:
  batch_limit: 64
  inner_optimiser: muon
  inner_lr: 0.03
  inner_weight_decay: 0.05
  cutout: 0.25
  mirror_scores: ${task.flip}

trainer:
  epochs: 30
