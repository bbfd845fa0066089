# @package _global_
# The best of a 12-point grid; see docs/methods.md.
method:
  epsilon: 0.00625
  pairs: 64
  scale: 0.009
