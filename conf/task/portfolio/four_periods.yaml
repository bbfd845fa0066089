# @package _global_
# The portfolio with a dual, which has its own tuned settings.
defaults:
  - /task/portfolio
  - _self_

task:
  periods: 4
