# @package _global_
# A search for table1_printed: the same twelve settings for both methods, for 10 epochs.
defaults:
  - protocol/printed
  - override /dataset: cifar10
  - _self_

label: table1_printed_tuning
seeds: [100]

trainer:
  epochs: 10
  evaluations: 1

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      method: scgda,nstorm
      method.gamma: 0.5,1
      method.m: 50,500,5000
      task.inner_lr: 0.01,0.1
