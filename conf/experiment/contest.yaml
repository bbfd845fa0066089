# @package _global_
# The compositional methods against ce at 1%, each with Muon and the same passes.
defaults:
  - override /dataset: proxy
  - _self_

label: contest
seeds: [100]

dataset:
  imratio: 0.01

method:
  warmup: 0.02

task:
  batch_limit: 64
  inner_optimiser: muon
  inner_lr: 0.04
  inner_weight_decay: 0.05
  cutout: 0.0
  mirror_scores: false

trainer:
  epochs: 8
  evaluations: 1

hydra:
  mode: MULTIRUN
  sweeper:
    grids:
      - {method: "ce,scgda", task.positives: "2,16"}
      - {method: "ce,scgda", task.positives: 16, task.cutout: 0.5}
      - {method: ce, task.positives: 2, task.cutout: 0.5}
      - {method: ce, task.positives: 4, task.cutout: 0.25}
      - {method: ce, task.positives: 2, task.inner_lr: 0.02}
      - {method: scgda, task.positives: 8}
      - {method: scgda, task.positives: 2, method.gamma: 0.05}
      - {method: pdsca, task.positives: 16, method.generator: adam, method.rho: 1.0e-6, method.gamma: 0.002}
      # A STORM step has twice the passes, so 4 epochs is the equal budget.
      - {method: nstorm, task.positives: 16, trainer.epochs: "4,8"}
      - {method: ada_nstorm, task.positives: 8, trainer.epochs: 4}
      - {method: ada_nstorm, task.positives: 2}
