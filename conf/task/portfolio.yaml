# @package _global_
defaults:
  - override /dataset: french

trainer:
  steps: 20000

task:
  _target_: nstorm.tasks.portfolio.Portfolio
  name: portfolio
  periods: 1 # K; above 1, the dual weights the worst periods most
  risk: 1.0
  mu: 1.0 # the penalty on the distance of the periods' weights from 1/K
  batch_size: 1 # days from each period in a step
  variance_floor: 0.01 # in the oracle only, as a fraction of the assets' typical variance
