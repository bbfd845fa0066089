# SCGDA with the step sizes of Wang, Fang and Liu (2017).
defaults:
  - base/single_loop@_here_
  - _self_

name: scgd
estimator: ema
eta_power: 0.75
beta_power: 0.5
