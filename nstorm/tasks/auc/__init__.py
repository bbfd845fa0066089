"""``task=auc``: deep AUC on a set of images."""

from nstorm.tasks.auc.task import AUC

__all__ = ["AUC"]
