# @package _global_
# One group, with settings that are tuned for this batch size.
defaults:
  - /task/dro
  - _self_

task:
  by_class: false
  batch_size: 16
