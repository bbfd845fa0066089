# @package _global_
defaults:
  - override /method: ce
  - override /model: dinov2_small

dataset:
  _target_: nstorm.data.images.directory.ImageDirectoryDataset
  name: folder
  path: ???
  positive: null # a class or a list of classes; null takes the clear minority of two
  size: ${model.image_size}
  val_share: 0.15 # unless there is a val directory
  test_share: 0.2 # unless there is a test directory
  group_depth: 1 # how many levels of sub-directories in a class identify a subject; 0 for none
  seed: 0
