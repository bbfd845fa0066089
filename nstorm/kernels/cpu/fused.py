"""ReLU, a 3×3 convolution and BatchNorm fused into one operation on NumPy arrays.

BatchNorm's statistics need the whole batch, so a layer returns its scale and shift, and the next
layer applies them when it loads its input. Activations have shape (N, H, W, C), and are recomputed
in the backward pass.
"""

from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from torch import nn

from nstorm.kernels.cpu import layer
from nstorm.kernels.cpu.compiling import empty_aligned
from nstorm.kernels.cpu.threads import map_shards
from nstorm.kernels.cpu.vectors import LANES
from nstorm.kernels.cpu.winograd import Array

_EMPTY_IMAGES = empty_aligned(0, 0, 0, 0)
_EMPTY_NORM = empty_aligned(0, 0)


class DeferredActivation(NamedTuple):
    """The operands of relu(z·norm[0] + norm[1] + skip), or their gradients.

    Attributes:
        z: Shape (N, H, W, C).
        norm: Shape (2, C). If it is empty, z is the network's input and gets no gradient.
        skip: The residual, with the shape of z, or an empty array.
    """

    z: Array
    norm: Array = _EMPTY_NORM
    skip: Array = _EMPTY_IMAGES


class FusedLayer:
    """The state of one forward and backward pass through a layer.

    Args:
        conv: A 3×3 convolution with padding 1, no bias, and a multiple of 16 output channels.
        batch_norm: The BatchNorm2d that follows it. Its buffers are updated in training mode.
        differentiable: Whether ``forward`` saves its operands for ``backward``.
    """

    def __init__(self, conv: nn.Conv2d, batch_norm: Any, differentiable: bool) -> None:
        self.batch_norm = batch_norm
        self.differentiable = differentiable
        self.in_channels = conv.in_channels
        self.out_channels = conv.out_channels
        self.stride = conv.stride[0]
        self.taps = np.zeros((3, 3, max(self.in_channels, LANES), self.out_channels), np.float32)
        self.taps[:, :, : self.in_channels] = conv.weight.numpy(force=True).transpose(2, 3, 1, 0)
        self.gamma, self.beta = (p.numpy(force=True) for p in (batch_norm.weight, batch_norm.bias))
        self.running_moments = batch_norm.running_mean.numpy(), batch_norm.running_var.numpy()
        self.training = batch_norm.training
        if self.training:
            batch_norm.num_batches_tracked.add_(1)

    def forward(
        self, activation: DeferredActivation, shortcut: bool = False
    ) -> tuple[DeferredActivation, Array]:
        """Return the output, and the activated input as a parameter-free shortcut to that output.

        Both have shape (N, ⌈H/stride⌉, ⌈W/stride⌉, out_channels). Unless ``shortcut`` is set, the
        second is empty.
        """
        image_count, height, width, _ = activation.z.shape
        stride = self.stride
        out = empty_aligned(
            image_count, -(-height // stride), -(-width // stride), self.out_channels
        )
        y = empty_aligned(*out.shape) if shortcut else _EMPTY_IMAGES
        if self.out_channels > self.in_channels:
            y.fill(0)
        batched_arrays = activation.z, activation.skip, y, out
        sums = map_shards(layer.forward, batched_arrays, activation.norm, self.taps, stride)

        self.pixel_count = out.size // self.out_channels
        self.mean, variance = self._update_moments(reduce(np.add, sums))
        self.inverse_std = (variance + self.batch_norm.eps) ** -0.5
        self.scale = self.gamma * self.inverse_std
        if self.differentiable:
            self.saved = *activation, out
        norm = np.array([self.scale, self.beta - self.mean * self.scale], np.float32)
        return DeferredActivation(out, norm), y

    def backward(self, d: DeferredActivation, d_y: Array = _EMPTY_IMAGES) -> DeferredActivation:
        """Return the input's gradient, given the output's (``d``) and the shortcut's (``d_y``).

        Sets ``gradients`` to those of the convolution's weight and BatchNorm's weight and bias.
        Call it only once: it overwrites the input's ``skip`` and the output's ``z``.
        """
        z, norm, skip, out = self.saved
        d_scale, d_beta = d.norm
        del self.saved
        d_gamma = (d_scale - self.mean * d_beta) * self.inverse_std
        d_variance = -0.5 * d_gamma * self.scale * self.inverse_std
        d_mean = -self.scale * d_beta - 2 * self.mean * d_variance
        d_sums = (np.array([d_mean, d_variance]) * (self.training / self.pixel_count)).astype(
            np.float32
        )

        # The gradients overwrite arrays that were just read, which saves memory traffic.
        d_z = _EMPTY_IMAGES
        d_skip = skip
        if len(norm):
            d_z = out if out.shape == z.shape else empty_aligned(*z.shape)
        batched_arrays = z, skip, out, d_y, d.z, d_z, d_skip
        transposed_taps = self.taps.swapaxes(2, 3).copy()
        shard_results = map_shards(
            layer.backward, batched_arrays, norm, transposed_taps, d_sums, self.stride
        )
        d_taps, d_norm = (reduce(np.add, parts) for parts in zip(*shard_results, strict=True))
        d_weight = d_taps.reshape(self.taps.shape).transpose(3, 2, 0, 1)[:, : self.in_channels]
        self.gradients = d_weight, d_gamma, d_beta
        return DeferredActivation(d_z, d_norm.reshape(norm.shape).astype(np.float32), d_skip)

    def _update_moments(self, sums: Array) -> tuple[Array, Array]:
        """Return the normalising mean and variance. In training mode, update the running ones."""
        if not self.training:
            return self.running_moments[0].copy(), self.running_moments[1].copy()
        mean, squares = sums.reshape(2, -1) / self.pixel_count
        variance = np.maximum(squares - mean**2, 0)
        unbiased = variance * (self.pixel_count / (self.pixel_count - 1))
        for running_moment, batch_moment in zip(
            self.running_moments, (mean, unbiased), strict=True
        ):
            running_moment += self.batch_norm.momentum * (batch_moment - running_moment)
        return mean, variance
