defaults:
  - base/torchvision@_here_
  - _self_

name: resnet18
