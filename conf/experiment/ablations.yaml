# @package _global_
# Figures 3 to 6 (CIFAR100) and 8 to 11 (all four sets).
defaults:
  - protocol/paper
  - _self_

label: ablations

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      dataset: cifar100,cat_vs_dog,cifar10,stl10
    grids:
      - {method: nstorm, method.m: "50,500,5000"}
      - {method: nstorm, method.gamma: "0.5,0.9,1"}
      - {method: ada_nstorm, method.generator: adabound, method.upper_bound: "50,500,5000"}
      - {method: ada_nstorm, method.tau: "0.1,0.5,0.9"}
