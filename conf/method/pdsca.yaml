# SCGDA with a moving average of the gradient. generator=adam gives its paper's adaptive step.
defaults:
  - base/single_loop@_here_
  - _self_

name: pdsca
estimator: ema
v_weight: 0.9
