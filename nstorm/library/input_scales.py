"""Find the linear layers that receive unscaled features, such as a table's raw columns.

An adaptive step changes every weight by about the learning rate, so a column with values near
30,000 swamps the others and drives ReLUs into their flat region. Scaling that column's weights and
learning rate by 1/30,000 trains the model as if the column had been scaled.
"""

from collections.abc import Collection
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from nstorm.deep.losses import AUCLosses
from nstorm.library.inputs import call_model
from nstorm.library.model_checks import restore_tensors

_MAX_SCALED_RMS = 10.0


class ColumnScales(NamedTuple):
    """The factors on one weight matrix's columns: for its learning rate, and its initial value."""

    lr: list[float] | float = 1.0
    weight: list[float] | float = 1.0


def beats_constant_prediction(losses: AUCLosses, logits: Tensor, labels: np.ndarray) -> bool:
    """Return whether ``labels`` has both classes, and ``logits`` beat the base rate on it."""
    constant_logits = logits.new_tensor(losses.positive_rates).logit().expand_as(logits)
    model_loss, constant_loss = losses.compute_cross_entropy(
        torch.stack([logits, constant_logits]).float().cpu(), torch.from_numpy(labels)
    )
    return 0 in labels and 1 in labels and bool(model_loss < constant_loss)


@torch.no_grad()
def measure_column_scales(
    model: nn.Module, inputs: Any, weight_names: Collection[str], *, keep_weights: bool
) -> dict[str, ColumnScales]:
    """Return the scales of each ``nn.Linear`` weight that has unscaled inputs, by name.

    Args:
        model: The model in training mode. It is left unchanged.
        inputs: A batch.
        weight_names: The parameters to consider.
        keep_weights: Whether the model is trained, so that only learning rates may be scaled.
    """
    scales: dict[str, ColumnScales] = {}

    def scale_input(name: str, layer: Any, arguments: tuple[Tensor, ...]) -> Tensor | None:
        if len(arguments) != 1 or arguments[0].layout != torch.strided or not arguments[0].numel():
            return None
        (features,) = arguments
        rms = features.reshape(-1, features.shape[-1]).float().square().mean(0).sqrt()
        if not _MAX_SCALED_RMS < rms.max() < torch.inf:
            return None
        factors = rms.clamp(min=1).reciprocal()
        # A row of new weights has a norm near 1, and a row of scaled weights one near 1/RMS.
        column_size = layer.weight[:, rms.argmax()].float().square().mean().sqrt()
        is_scaled = column_size * layer.in_features**0.5 < rms.max() ** -0.5
        if keep_weights or is_scaled:
            scales[name] = ColumnScales(lr=factors.tolist())
            return None
        scales[name] = ColumnScales(lr=factors.tolist(), weight=factors.tolist())
        return features * factors.to(features.dtype)  # Later layers see the scaled model's values.

    with restore_tensors(list(model.buffers())), ExitStack() as hooks:
        for prefix, layer in model.named_modules():
            name = f"{prefix}.weight".lstrip(".")
            if isinstance(layer, nn.Linear) and name in weight_names:
                hooks.enter_context(layer.register_forward_pre_hook(partial(scale_input, name)))
        call_model(model, inputs)
    return scales
