# model=timm/NAME takes this. NAME is a timm name, a repository on the Hugging Face hub, or a directory.
defaults:
  - /model/base/pretrained@_here_
  - _self_

_target_: nstorm.models.timm_model.TimmModel
