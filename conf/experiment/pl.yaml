# @package _global_
# The rate on a dual that is PL but not concave (Theorem 3 of the NSTORM paper).
defaults:
  - override /task: pl

label: pl
seeds: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19]

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      method: scgda,pdsca,nstorm,ada_nstorm
