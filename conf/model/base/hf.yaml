# model=hf/NAME takes this. NAME is a repository on the Hugging Face hub, or a directory.
defaults:
  - /model/base/pretrained@_here_
  - _self_

_target_: nstorm.models.transformers_model.TransformersModel
