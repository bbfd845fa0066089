_target_: nstorm.data.returns.datasets.French
name: french
region: europe # japan, north_america, global
