# @package _global_
defaults:
  - override /method: ce
  - override /model: dinov2_small

dataset:
  _target_: nstorm.data.images.arrays.Npz
  name: npz
  imratio: null # the share of positives to subsample to; null keeps them all
  val_share: 0.15
  seed: 0 # picks the positives and the validation set, the same for every run
  path: ???
  positive: null # a label or a list of labels; not needed for 0/1, -1/1 or booleans
