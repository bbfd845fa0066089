# @package _global_
# A user's images, with any model. A flip erases a label such as left or right, and a cutout can
# cover a whole defect.
task:
  shift: 2
  flip: false
  cutout: 0.0
