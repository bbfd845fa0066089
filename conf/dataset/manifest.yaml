# @package _global_
defaults:
  - override /method: ce
  - override /model: dinov2_small

dataset:
  _target_: nstorm.data.images.manifest.ManifestDataset
  name: manifest
  path: ??? # a CSV file with a row for each image
  image_column: file # paths, absolute or relative to the CSV file
  label_column: label
  group_column: null # no group is divided between splits; null takes a patient or subject column
  positive: null # a label or a list of labels; not needed for 0/1, true/false or yes/no
  size: ${model.image_size}
  val_share: 0.15
  test_share: 0.2
  seed: 0
