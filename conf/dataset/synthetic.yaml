# Synthetic returns, for work without a network.
_target_: nstorm.data.returns.datasets.Synthetic
name: synthetic
days: 2000
assets: 20
seed: 0
