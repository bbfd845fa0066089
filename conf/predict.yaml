defaults:
  - _self_
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

run: ??? # a run directory, or a directory of runs to take the best from by validation AUC
input: null # an image, or a directory of images at any depth
output: scores.csv
export: null # a .pt2 file to write a standalone scorer to
device: auto

hydra:
  output_subdir: null
  run:
    dir: .
  help:
    app_name: nstorm-predict
