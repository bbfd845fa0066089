"""A model from outside the package, small enough to store its checkpoints in the repository."""

from torch import nn

from nstorm.models.base import Model


class TinyModel(Model):
    def architecture(self):
        return nn.Sequential(
            nn.Conv2d(3, 4, 3, bias=False),
            nn.BatchNorm2d(4),
            nn.Tanh(),
            nn.AdaptiveAvgPool2d(2),
            nn.Flatten(),
            nn.Linear(16, 1),
        )
