# @package _global_
# model=dinov2_small, timm/NAME and hf/NAME take this, through hydra_plugins/nstorm_models.py.
seeds: [0] # a head on frozen features hardly depends on the seed

method:
  warmup: 0.1

task:
  probe: true
  # Choosing a method or a budget asks for fine-tuning.
  fine_tune: ${nstorm.if_equal:[${method.name},${trainer.epochs},${trainer.steps}],[ce,8,null],auto,true}
  batch_limit: 32
  inner_optimiser: adamw
  inner_lr: 0.1 # times model.step_scale
  inner_weight_decay: 0.01

trainer:
  epochs: 8
