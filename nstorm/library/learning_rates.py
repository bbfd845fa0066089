"""AdamW's default learning rates, from a model's shape and weights."""

import statistics

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

NEW_LR_FACTOR = 2.0
PRETRAINED_LR_FACTOR = 0.015
BATCH_NORM_LR_FACTOR = 3.0
"""Pretrained networks with BatchNorm tolerate, and gain from, larger steps than transformers."""

_LR_STEP_RANGE = 25, 2500
_MIN_MATRIX_SIDE = 16
_MAX_MATRIX_SIDE = 256
_TRAINED_SPECTRAL_RATIO = 1.2


@torch.no_grad()
def choose_learning_rates(model: nn.Module, steps: int) -> dict[str, float]:
    """Return AdamW's default learning rate for each parameter, by name.

    A rate is a factor times the size of the weights, over √steps. For new layers that size is
    1/√(width × depth), from the most input channels of a matrix and the number of trainable
    matrices. If over a third of the matrices are trained, the layers up to the last of those are
    pretrained, and their size is the median RMS of the trained matrices.
    """
    parameters = dict(model.named_parameters())
    weights = {name: p for name, p in parameters.items() if p.is_floating_point() and p.ndim > 1}
    width = max((weight.shape[1] for weight in weights.values()), default=1)
    step_factor = float(np.clip(steps, *_LR_STEP_RANGE)) ** -0.5
    depth = max(1, sum(weight.requires_grad for weight in weights.values()))
    new_lr = NEW_LR_FACTOR * step_factor * (width * depth) ** -0.5
    rates = dict.fromkeys(parameters, new_lr)
    matrices = {
        name: weight
        for name, weight in weights.items()
        if min(len(weight), weight.shape[1:].numel()) >= _MIN_MATRIX_SIDE
    }
    trained = {name: matrix for name, matrix in matrices.items() if _is_trained(matrix)}
    if 3 * len(trained) > len(matrices):
        rms = statistics.median(m.float().square().mean().sqrt().item() for m in trained.values())
        last_layer = list(trained)[-1].rpartition(".")[0]
        names = list(parameters)
        end = max(i for i, name in enumerate(names) if name.rpartition(".")[0] == last_layer)
        pretrained_lr = min(new_lr, PRETRAINED_LR_FACTOR * step_factor * rms)
        rates |= dict.fromkeys(names[: end + 1], pretrained_lr)
        if any(isinstance(layer, _BatchNorm) for layer in model.modules()):
            rates = {name: BATCH_NORM_LR_FACTOR * rate for name, rate in rates.items()}
    return rates


def _is_trained(weight: Tensor) -> bool:
    """Return whether a block of ``weight`` has a larger spectral norm than independent entries.

    For an m × n matrix of those, with deviation σ, the norm is close to σ(√m + √n).
    """
    block = weight[:_MAX_MATRIX_SIDE].flatten(1)[:, :_MAX_MATRIX_SIDE].cpu().float().nan_to_num()
    random_norm = block.std() * sum(side**0.5 for side in block.shape)
    norm = torch.linalg.matrix_norm(block - block.mean(), ord=2)
    return bool(norm > _TRAINED_SPECTRAL_RATIO * random_norm)
