# The default for a user's images. At 140 px it costs about 1.5 times a ResNet18 at 224 px.
defaults:
  - base/hf@_here_
  - _self_

name: dinov2_small
path: facebook/dinov2-small # or a directory with a copy of that repository
image_size: 140
