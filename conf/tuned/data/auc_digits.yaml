# @package _global_
# Digits are 8 px wide, and a mirrored digit is not that digit.
task:
  shift: 1
  flip: false
