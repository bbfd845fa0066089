# ResNet20 whose blocks start near the identity, which speeds up short runs.
defaults:
  - resnet20
  - _self_

name: resnet20_scaled
residual_scale: 0.1 # the initial factor on each residual branch
