# To tune on: a benchmark with its unused positives in the validation set.
defaults:
  - cifar10@_here_
  - _self_

_target_: nstorm.data.images.proxy.Proxy
half_size: true # halve the height and width
