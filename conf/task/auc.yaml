_target_: nstorm.tasks.auc.AUC
name: auc
batch_size: null # null is batch_limit, or fewer for large images: 41 at 224 px
batch_limit: 128
positives: null # in every batch; null follows oversampling
oversampling: 2.5 # a factor on the rarer class's share of the data, up to this many tenths of a batch

probe: false # first fit a head on frozen features, with cross-validation
fine_tune: auto # whether to train after that; auto is on a GPU, with 20 validation images a class

inner_optimiser: sgd # of the cross-entropy step inside g; or muon, adamw
inner_lr: 0.1 # α
inner_momentum: 0.9
inner_weight_decay: 5.0e-4
weight_decay: 0.0 # r, outside the composition
margin: 1.0
rescale_loss: true # divide f by p(1 - p)
max_grad_norm: null # the largest norm of either loss's gradient in the weights

normalise: true # by the training set's channel means and deviations
whiten: false # then decorrelate pixels and channels, with a filter fitted to the training set
shift: 2 # translate by up to this many pixels each way, reflecting at the edges
crop: 0 # take a window this many pixels smaller than the image, and resize it back
flip: true # mirror horizontally
cutout: 0.0 # the side of a grey square, as a share of the image's
rotation: 0.0 # the largest angle, in degrees
zoom: 0.0 # the largest relative change of scale
colour: 0.0 # the largest relative change of brightness, contrast and saturation
mixup: 0.0 # blend each image and label with another of its batch, by a Beta(mixup, mixup) weight
mirror_scores: false # score the mean logit of an image and its mirror image

false_positive_rate: 0.05 # the target of the saved threshold, and where recall is reported
