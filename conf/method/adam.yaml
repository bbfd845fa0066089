# Adam on the minibatch value of the objective, which ignores the composition.
_target_: nstorm.methods.MinibatchAdam
name: adam
lr: 0.01
beta1: 0.9
beta2: 0.999
eps: 1.0e-8
schedule: linear
warmup: 0.0
