# @package _global_
# The quickest way to a high AUC that we have found with ResNet20 from scratch.
defaults:
  - recipe/fast
  - override /method: ce
  - override /model: resnet20_scaled

label: fast

trainer:
  evaluations: 1
