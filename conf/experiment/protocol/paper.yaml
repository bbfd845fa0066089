# @package _global_
# The NSTORM paper's protocol for deep AUC. docs/differences.md lists our choices and departures.
trainer:
  epochs: 100

method:
  schedule: step
  warmup: 0.0

task:
  batch_size: 128
  shift: 0
  crop: 2
  flip: true
  cutout: 0.0
  mirror_scores: false
  inner_optimiser: sgd
  inner_lr: 0.03 # chosen by experiment=table1_tuning
  inner_weight_decay: 2.0e-3 # the paper prints 1e-4, at which the network overfits
  weight_decay: 0.0
