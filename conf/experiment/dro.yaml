# @package _global_
# A network whose objective is a composition, beside minibatch Adam.
label: dro
seeds: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      method: adam,pdsca,nstorm,ada_nstorm
    grids:
      - {task: "dro/batch_1,dro/batch_4,dro/batch_16,dro/batch_64"}
      - {task: dro, label: dro_by_class}
