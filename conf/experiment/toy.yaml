# @package _global_
# Figures 1 and 7 of the NSTORM paper: the same steps and the same β for every method.
defaults:
  - override /task: toy

label: toy

method:
  gamma: 0.02
  lam: 1.0
  m: 50
  beta: 0.1
  alpha: 0.1
  tau: 0.99
  rho: 1.0e-3

trainer:
  steps: 80

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      task.sigma: 0,0.5,1,2
    grids:
      - {method: "scgda,nstorm,ada_nstorm"}
      - {method: pdsca, method.v_weight: 0.9}
