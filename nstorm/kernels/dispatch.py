"""Choose between a module's declared backends and plain torch.

A module declares backends with a method ``get_backends()`` that returns their names. ``resnet20()``
declares ``numba`` for as long as its layers are unaltered.
"""

from collections import OrderedDict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from nstorm.hardware import has_amx, has_native_bfloat16

MIN_IMAGE_SIDE = 16
"""Smaller images save too little time in a pass to repay compiling the kernels."""
_HOOK_NAMES = "_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"


def select_backend(module: nn.Module) -> nn.Module:
    """Return ``module``, wrapped in ``FusedResNet20`` if it and this CPU support the kernels."""
    has_vectors = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    return FusedResNet20(module) if has_vectors and _declares_backend(module, "numba") else module


def gains_from_bfloat16(module: nn.Module, device: torch.device) -> bool:
    """Return whether passes of a ``select_backend`` result are faster in bfloat16.

    The CPU kernels beat AVX-512's bfloat16. AMX has a much higher peak, and is left to torch.
    """
    uses_cpu_kernels = isinstance(module, FusedResNet20) and device.type == "cpu" and not has_amx()
    return has_native_bfloat16(device) and not uses_cpu_kernels


def _declares_backend(module: Any, name: str) -> bool:
    return hasattr(module, "get_backends") and name in module.get_backends()


def _has_hooks(layers: Iterable[nn.Module]) -> bool:
    return any(getattr(layer, name) for layer in layers for name in _HOOK_NAMES)


def compute_fused_logits(network: Any, images: Tensor) -> Tensor:
    """Return a ResNet20's (N, 1) logits for (N, 3, H, W) ``images``, on the CPU kernels."""
    from nstorm.kernels.cpu.residual import features  # Other models and devices never load Numba.

    conv, norm, _, *blocks, head = network
    pairs = [(conv, norm)]
    for block in blocks:
        first_conv, first_norm, _, second_conv, second_norm = block.body
        pairs += [(first_conv, first_norm), (second_conv, second_norm)]
    return head(features(images, pairs))


class FusedResNet20(nn.Sequential):
    """Shares a ResNet20's layers, and runs them on the CPU kernels for supported inputs."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__(OrderedDict(module.named_children()))
        self._original_modules = tuple(module.modules())

    def forward(self, images: Tensor) -> Tensor:
        if torch.compiler.is_compiling():
            return super().forward(images)
        if self._supports_input(images):
            return compute_fused_logits(self, images)
        return self._original_modules[0](images)

    def _supports_input(self, images: Any) -> bool:
        weight: Any = self[0].weight
        return (
            isinstance(images, Tensor)
            and (images.is_cpu and weight.is_cpu and not images.requires_grad)
            and images.dtype == weight.dtype == torch.float32
            and not torch.is_autocast_enabled("cpu")
            and (images.ndim == 4 and len(images) > 0 and images.shape[1] == 3)
            and min(images.shape[2:]) >= MIN_IMAGE_SIDE
            and not _has_hooks(self._original_modules)
        )
