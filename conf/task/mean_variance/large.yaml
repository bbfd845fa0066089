# @package _global_
# A sum of many terms, which has its own tuned settings.
defaults:
  - /task/mean_variance
  - _self_

dataset:
  days: 100000
