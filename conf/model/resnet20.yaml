_target_: nstorm.models.resnet20.ResNet20
name: resnet20
image_size: 64 # for dataset=folder
step_scale: 1.0 # a factor on every step size
