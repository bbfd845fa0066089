# STORM estimates of g, its Jacobian and both gradients of f.
defaults:
  - base/single_loop@_here_
  - _self_

name: nstorm
