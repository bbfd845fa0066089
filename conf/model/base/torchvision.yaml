# model=NAME takes this for any torchvision classifier.
_target_: nstorm.models.backbone.Backbone
weights: pretrained # or a file with a state dict, or null for random weights
image_size: 224 # for image files; model=NAME sets the size of NAME's published weights
step_scale: null # a factor on every step size; null is 0.1 when fine-tuning, else 1
