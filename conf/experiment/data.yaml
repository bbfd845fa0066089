# @package _global_
# Download and cache every public dataset, and train nothing.
action: fetch

hydra:
  mode: MULTIRUN
  sweeper:
    grids:
      - {dataset: "cifar10,cifar100,stl10,cat_vs_dog"}
      - {task: portfolio, dataset.region: "europe,japan,north_america,global"}
