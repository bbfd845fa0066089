# @package _global_
# ResNet20 from scratch on a user's images. The content of the images is unknown, so this inherits
# no recipe: augmentation that suits photos could erase the label.
method:
  warmup: 0.02

task:
  batch_limit: 64
  inner_optimiser: muon
  inner_lr: 0.03
  inner_weight_decay: 0.05
  mirror_scores: ${task.flip}

trainer:
  epochs: 30
