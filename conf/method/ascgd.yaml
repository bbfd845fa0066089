# Accelerated SCGD (Wang, Fang and Liu 2017): u averages g at an extrapolated point. No dual.
defaults:
  - base/single_loop@_here_
  - _self_

name: ascgd
estimator: extrapolation
eta_power: 0.7142857142857143 # 5/7
beta_power: 0.5714285714285714 # 4/7
