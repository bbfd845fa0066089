# @package _global_
# SC-SCSG against C-SVRG, SCGD, ASCGD and NSTORM, on the examples of the SC-SCSG paper.
label: scsg

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      method: scgd,ascgd,nstorm,csvrg,sc_scsg
    grids:
      - {task: "mean_variance,mean_variance/large"}
      - {task: policy_evaluation, task.robust: "false"}
      - {task: sne}
