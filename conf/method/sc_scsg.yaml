_target_: nstorm.methods.DoubleLoop
name: sc_scsg
pairs: 16 # b; 1 is the paper's Algorithm 1
epsilon: 1.0e-3 # the target accuracy, which determines those of the next four that are null
snapshot_size: null # |D|
estimate_size: null # |𝒜|
epoch_steps: null # K
eta: null
scale: 0.1 # η = scale × η₀
random_snapshot: false
schedule: constant
warmup: 0.0
