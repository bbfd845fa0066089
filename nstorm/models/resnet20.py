"""ResNet20 (He et al. 2016) with parameter-free shortcuts and one logit."""

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from nstorm.config.settings import NonNegative, unhashed_default
from nstorm.models.base import Model


def _create_conv_norm(in_channels: int, out_channels: int, stride: int = 1) -> list[nn.Module]:
    conv = nn.Conv2d(in_channels, out_channels, 3, stride, padding=1, bias=False)
    return [conv, nn.BatchNorm2d(out_channels)]


class _Block(nn.Module):
    def __init__(self, in_channels: int, out_channels: int, residual_scale: float) -> None:
        super().__init__()
        self.body = nn.Sequential(
            *_create_conv_norm(in_channels, out_channels, stride=out_channels // in_channels),
            nn.ReLU(inplace=True),
            *_create_conv_norm(out_channels, out_channels),
        )
        nn.init.constant_(self.body[-1].get_parameter("weight"), residual_scale)

    def forward(self, x: Tensor) -> Tensor:
        output = self.body(x)
        if padding := (output.shape[1] - x.shape[1]) // 2:
            # Padding the (N, H, W, C) view keeps the gradient channels-last too.
            subsampled = x.permute(0, 2, 3, 1)[:, ::2, ::2]
            x = nn.functional.pad(subsampled, (padding, padding)).permute(0, 3, 1, 2)
        return output.add_(x).relu_()


class _Head(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        # Not a matrix product, which autocast would round to bfloat16's three digits.
        pooled = x.permute(0, 2, 3, 1).mean((1, 2)).to(self.weight.dtype)
        return (pooled * self.weight).sum(1, keepdim=True) + self.bias


class _Network(nn.Sequential):
    initial_layers: list[tuple[Any, ...]] | None = None

    def describe_layers(self) -> list[tuple[Any, ...]]:
        """Return each submodule's name, type, hyperparameters and parameter shapes."""
        return [
            (
                name,
                type(layer).__name__,
                [getattr(layer, key, None) for key in getattr(layer, "__constants__", ())],
                [parameter.shape for parameter in layer.parameters(recurse=False)],
            )
            for name, layer in self.named_modules()
        ]

    def get_backends(self) -> tuple[str, ...]:
        """Return the kernels that compute this network: none once a layer has been changed."""
        return ("numba",) if self.describe_layers() == self.initial_layers else ()


def resnet20(residual_scale: float = 1.0) -> nn.Module:
    """Return a channels-last ResNet20 with Xavier-normal weights.

    It maps (N, 3, H, W) images of any size to (N, 1) logits.

    Args:
        residual_scale: The initial weight of the BatchNorm that ends each residual branch. Near 0,
            each block starts near the identity, which speeds up short runs.
    """
    widths = [16] * 4 + [32] * 3 + [64] * 3
    network = _Network(
        *_create_conv_norm(3, 16),
        nn.ReLU(inplace=True),
        *(_Block(*channels, residual_scale) for channels in pairwise(widths)),
        _Head(64, 1),
    )
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.xavier_normal_(layer.weight)
    network.initial_layers = network.describe_layers()
    return network.to(memory_format=torch.channels_last)


class ResNet20(Model):
    """``model=resnet20``."""

    residual_scale: NonNegative = unhashed_default(1.0)

    def architecture(self) -> nn.Module:
        return resnet20(self.residual_scale)

    def replayable(self) -> bool:
        return True
