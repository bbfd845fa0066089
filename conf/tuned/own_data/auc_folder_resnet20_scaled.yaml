# @package _global_
defaults:
  - /tuned/own_data/base/resnet20@_global_
