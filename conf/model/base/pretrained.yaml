image_size: ${nstorm.image_size:${._target_},${.name},${.path}} # for image files; the weights' own size
input_size: ${oc.select:dataset.size,${.image_size}} # images of another size are resized to this
step_scale: 1.0e-4 # a factor on every step size
