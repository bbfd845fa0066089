# @package _global_
# SCGDA and NSTORM as the paper prints them. gamma and m are from the paper's grids, and the inner
# step is the task's default: none is tuned. experiment=table1_printed_tuning searches all three.
defaults:
  - protocol/printed
  - _self_

label: table1_printed

method:
  gamma: 1.0
  m: 500

task:
  inner_lr: 0.1

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      dataset: cat_vs_dog,cifar10,cifar100,stl10
      dataset.imratio: 0.01,0.05,0.1,0.3
      method: scgda,nstorm
