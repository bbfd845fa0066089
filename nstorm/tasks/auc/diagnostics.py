"""The columns of ``metrics.csv`` that describe the optimisation, computed only at evaluations."""

import numpy as np
from torch import Tensor

from nstorm.tasks.base import Row

_COLLAPSE_TOLERANCE = 1e-6
"""A spread of the logits below this is float32 rounding error."""


def compute_auc_loss(logits: Tensor, labels: Tensor, margin: float) -> float:
    """Return a batch's AUC margin loss over p(1−p), at the optimal a, b and y.

    That is the sum of the two classes' score variances and max(0, margin − gap)², where the gap
    is between their mean scores. Every method has it, including those with no a, b or y.

    Args:
        logits: One run's (batch, 1) logits.
        labels: (batch, 1), from 0 to 1.
        margin: The target gap.
    """
    scores = logits.detach().cpu().double().sigmoid()
    labels = labels.cpu().double()
    weights = [weight / weight.sum() for weight in (labels, 1 - labels)]
    means = [(weight * scores).sum() for weight in weights]
    variance = sum((w * (scores - mean) ** 2).sum() for w, mean in zip(weights, means, strict=True))
    return float(variance + (margin - means[0] + means[1]).clamp(min=0) ** 2)


def compare_steps(previous_x: Tensor, u: Tensor, origin: Tensor, x: Tensor) -> Row:
    """Return ``auc_step_ratio``, ‖x − origin‖ / ‖u − previous_x‖, unless the inner step is zero.

    Args:
        previous_x: One run's point before a step.
        u: The method's estimate of g(previous_x).
        origin: The point that the method added its AUC step to.
        x: The point after the step.
    """
    inner_norm = float((u - previous_x).norm())
    return {"auc_step_ratio": float((x - origin).norm()) / inner_norm} if inner_norm else {}


def has_collapsed(scores: np.ndarray) -> bool:
    """Return whether the (N,) sigmoid ``scores`` are constant up to rounding."""
    return bool(np.ptp(scores) <= _COLLAPSE_TOLERANCE * min(scores.max(), 1 - scores.min()))
