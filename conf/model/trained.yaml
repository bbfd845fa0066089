# Start from the model of a finished run, with any method.
_target_: nstorm.models.trained.Trained
name: trained
run: ??? # that run's directory
image_size: null # dataset=folder needs dataset.size: give the first run's
step_scale: 0.1 # a factor on every step size
