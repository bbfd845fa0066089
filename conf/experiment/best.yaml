# @package _global_
# The highest AUC that we have reached on CIFAR10 with ResNet20 from scratch: 30 epochs with cutout.
defaults:
  - recipe/best
  - override /method: ce
  - override /model: resnet20

label: best

trainer:
  evaluations: 2
