# NSTORM with adaptive metrics for x and y.
defaults:
  - base/single_loop@_here_
  - _self_

name: ada_nstorm
generator: adam
adaptive_dual: true
lam: 0.1
