# @package _global_
# Table 1 and Figure 2 of the NSTORM paper, with the plain baseline beside its four methods.
defaults:
  - protocol/paper
  - _self_

label: table1

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      dataset: cat_vs_dog,cifar10,cifar100,stl10
      dataset.imratio: 0.01,0.05,0.1,0.3
      method: scgda,pdsca,nstorm,ada_nstorm,ce
