# Later entries take precedence, and the command line over all of them.
defaults:
  - _self_
  - method: ada_nstorm
  - model: resnet20
  - dataset: digits
  - task: auc
  - optional tuned/inherited: ${task}:${dataset}:${method} # from the methods that it extends
  - optional tuned: ${task}/${method}
  - optional tuned/by_dataset: ${task}_${dataset}/${method}
  - optional tuned/data: ${task}_${dataset}
  - optional tuned/own_data: ${task}_${dataset}_${model}
  - experiment: null
  - override hydra/sweeper: grids
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

seeds: [0, 1, 2]
data_dir: data
output_dir: outputs
action: train # or status: only list the runs; or fetch: only prepare the data
label: null # the experiment that the report lists these runs under
force: false # run finished runs again; their directories move to <output_dir>/.replaced
other_code: rerun # or keep: accept runs of another revision of the method, task, dataset or model

trainer:
  epochs: 30
  steps: null # takes precedence over epochs
  evaluations: 100 # at most; auc evaluates after whole epochs, other tasks on a log scale
  device: auto # cpu, cuda, cuda:1
  precision: auto # fp32, bf16
  compile: false # torch.compile
  replay: true # on a GPU, launch each pass as one graph, and run seeds at once
  threads: null
  checkpoint_seconds: 30

wandb:
  mode: auto # online, offline, disabled
  project: nstorm
  entity: null

hydra:
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: ${nstorm.expand_user:${output_dir}}/.launcher
    subdir: .
  help:
    app_name: nstorm-train
