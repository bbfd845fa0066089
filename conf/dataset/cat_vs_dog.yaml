_target_: nstorm.data.images.arrays.Benchmark
name: cat_vs_dog
imratio: 0.1
val_share: 0.05
seed: 0 # picks the positives and the validation set, the same for every run
