# Plain cross-entropy. Its optimiser, step size, momentum and weight decay are task.inner_*.
_target_: nstorm.methods.CrossEntropy
name: ce
schedule: linear
warmup: 0.2
