_target_: nstorm.data.base.Dataset
name: none
