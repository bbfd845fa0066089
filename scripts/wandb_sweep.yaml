# A W&B sweep over m, γ and τ of ADA-NSTORM. From the repository's root:
#     wandb sweep --project nstorm scripts/wandb_sweep.yaml
#     wandb agent SWEEP_ID
program: scripts/train.py
method: bayes
run_cap: 30
metric:
  name: val_auc
  goal: maximize
parameters:
  method.m:
    distribution: q_log_uniform_values
    min: 50
    max: 5000
    q: 1
  method.gamma:
    distribution: log_uniform_values
    min: 0.0002
    max: 0.02
  method.tau:
    min: 0.1
    max: 0.99
command:
  - ${env}
  - ${interpreter}
  - ${program}
  - method=ada_nstorm
  - dataset=cifar10
  - seeds=[0] # an agent's trial is one W&B run
  - ${args_no_hyphens}
