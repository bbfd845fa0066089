# @package _global_
# What the paper's protocol leaves open: three trials for every method, on the proxy.
defaults:
  - protocol/paper
  - override /dataset: proxy
  - _self_

label: table1_tuning
seeds: [0]

task:
  inner_weight_decay: 1.0e-4 # the paper's

trainer:
  epochs: 6
  evaluations: 3

hydra:
  mode: MULTIRUN
  sweeper:
    grids:
      - {method: "scgda,pdsca,nstorm,ada_nstorm,ce", task.inner_lr: "0.1,0.03"}
      - {method: "scgda,pdsca,ce", task.positives: 64}
      - {method: nstorm, method.keep_inner_step: "false"}
      - {method: ada_nstorm, method.rho: 1.0e-3, method.lam: 1.0}
