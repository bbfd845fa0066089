# @package _global_
# The portfolio with a dual: the worst of four periods count most.
defaults:
  - override /task: portfolio/four_periods

label: portfolio_periods
seeds: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19]

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      method: scgda,pdsca,nstorm,ada_nstorm
