# @package _global_
defaults:
  - /tuned/own_data/base/augmentation@_global_
