defaults:
  - _self_
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

output_dir: outputs # searched for runs; outputs/reference is read only if it is named here
report_dir: ${output_dir}/report # a previous report in this directory is replaced
names: {} # display names of methods, tasks, datasets and table fields, as in +names.nstorm=Ours
table: # the summary table
  rows: [task, dataset] # task, dataset, problem, budget, model, method, or a dotted setting
  columns: [method]
  metric: null # a key of result.json's metrics; null is each task's headline metric
  experiment: null # only the runs with this label
baseline: null # the method that paired differences refer to; null is the best row
target_gap: null # null is the power of ten nearest to 1% of the initial gap
wandb:
  mode: disabled # auto, online or offline also logs the tables and figures
  project: nstorm
  entity: null

hydra:
  output_subdir: null
  run:
    dir: .
  help:
    app_name: nstorm-report
