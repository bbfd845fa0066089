# A moving average of g, and plain samples of the rest.
defaults:
  - base/single_loop@_here_
  - _self_

name: scgda
estimator: ema
