# @package _global_
task:
  shift: 1
