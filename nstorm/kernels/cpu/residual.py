"""A first layer and its residual blocks as one differentiable torch operation.

Each kernel evicts the CPU's caches, which makes a torch call between two kernels slow. All torch
calls therefore come before the first layer or after the last.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from nstorm.kernels.cpu.fused import DeferredActivation, FusedLayer


def features(images: Tensor, pairs: list[tuple[nn.Conv2d, nn.BatchNorm2d]]) -> Tensor:
    """Return the activations of the last residual block, shape (N, C, h, w).

    Args:
        images: float32, shape (N, 3, H, W). They get no gradient.
        pairs: The convolution and BatchNorm of the first layer, then of each block's two layers.
    """
    layers = [FusedLayer(conv, norm, torch.is_grad_enabled()) for conv, norm in pairs]
    parameters = [p for conv, norm in pairs for p in (conv.weight, norm.weight, norm.bias)]
    z, (scale, shift), skip = _ResidualFunction.apply(
        images.permute(0, 2, 3, 1), layers, *parameters
    )
    return torch.addcmul(shift, z, scale).add_(skip).relu_().permute(0, 3, 1, 2)


class _ResidualFunction(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, images: Tensor, layers: list[FusedLayer], *_: Tensor
    ) -> tuple[Tensor, ...]:
        ctx.layers = layers
        ctx.blocks = list(zip(layers[1::2], layers[2::2], strict=True))
        activation = layers[0].forward(DeferredActivation(*_to_arrays(images)))[0]
        for first, second in ctx.blocks:
            hidden, skip = first.forward(activation, shortcut=True)
            activation = second.forward(hidden)[0]._replace(skip=skip)
        return _to_tensors(*activation)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        d = DeferredActivation(*_to_arrays(*gradients))
        for first, second in reversed(ctx.blocks):
            d = first.backward(second.backward(d), d.skip)
        ctx.layers[0].backward(d)
        return None, None, *_to_tensors(*(g for layer in ctx.layers for g in layer.gradients))


def _to_arrays(*tensors: Tensor) -> list[np.ndarray]:
    return [np.ascontiguousarray(tensor.numpy(force=True)) for tensor in tensors]


def _to_tensors(*arrays: np.ndarray) -> tuple[Tensor, ...]:
    return tuple(torch.from_numpy(np.asarray(array, np.float32)) for array in arrays)
