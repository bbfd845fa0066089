# @package _global_
# A minute of everything, with no network. These runs are too short to rank the methods.
label: demo

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      method: scgda,pdsca,nstorm,ada_nstorm
    grids:
      - {task: auc, trainer.epochs: 15, method: "scgda,pdsca,nstorm,ada_nstorm,ce"}
      - {task: portfolio, dataset: synthetic, trainer.steps: 3000}
      - {task: mean_variance, trainer.steps: 1000, method: "scgd,csvrg,sc_scsg"}
      - {task: sne, method: sc_scsg, seeds: "[0]"}
