# @package _global_
defaults:
  - /experiment/recipe/best@_global_
