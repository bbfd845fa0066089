# @package _global_
defaults:
  - override /dataset: none

trainer:
  steps: 2000

task:
  _target_: nstorm.tasks.policy_evaluation.PolicyEvaluation
  name: policy_evaluation
  states: 400
  actions: 10
  features: 100
  discount: 0.95
  penalty: 1.0e-5
  robust: true # false fixes y at uniform
  seed: 0 # of the decision process
