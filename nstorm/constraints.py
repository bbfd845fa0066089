"""Constraint sets and their projections in a diagonal metric."""

import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from nstorm.errors import InputError


class ConvexSet(Protocol):
    """A closed convex set of vectors."""

    def project(self, point: Tensor, metric: Tensor | None = None) -> Tensor:
        """Return the member p of the set that minimises Σ metric·(p − point)².

        Args:
            point: Shape (..., size); each vector along the last axis is projected.
            metric: Positive weights with the shape of ``point``, or None for the Euclidean metric.
        """


@dataclass(frozen=True)
class Box:
    """The vectors whose coordinates all lie in [``low``, ``high``]; by default the whole space.

    Raises:
        InputError: ``low`` exceeds ``high``, or either is NaN.
    """

    low: float = -math.inf
    high: float = math.inf

    def __post_init__(self) -> None:
        if not self.low <= self.high:
            raise InputError(f"Box needs low <= high, but low={self.low} and high={self.high}")

    def project(self, point: Tensor, metric: Tensor | None = None) -> Tensor:
        """Clamp ``point``. The result is the same in every diagonal ``metric``."""
        if self.low == -math.inf and self.high == math.inf:
            return point
        return point.clamp(self.low, self.high)


@dataclass(frozen=True)
class Simplex:
    """The vectors whose coordinates are non-negative and sum to one."""

    def project(self, point: Tensor, metric: Tensor | None = None) -> Tensor:
        """Project by sorting and thresholding; see ``ConvexSet.project`` for the arguments."""
        # The projection is max(0, point − θ/metric). Every candidate support size gives a lower
        # bound on θ, and the true size attains it.
        if metric is None:
            sorted_point = _sort_descending(point)
            sizes = torch.arange(1, point.shape[-1] + 1, dtype=point.dtype, device=point.device)
            threshold = ((sorted_point.cumsum(-1) - 1) / sizes).amax(-1, keepdim=True)
            return (point - threshold).clamp_(min=0)
        order = (point * metric).argsort(descending=True)
        weighted_sizes = metric.gather(-1, order).reciprocal_().cumsum(-1)
        bounds = (point.gather(-1, order).cumsum(-1) - 1) / weighted_sizes
        return (point - bounds.amax(-1, keepdim=True) / metric).clamp_(min=0)


def _sort_descending(values: Tensor) -> Tensor:
    """Sort along the last axis. NumPy's vectorised sort is several times faster on the CPU."""
    if values.is_cpu and values.dtype == torch.float64 and torch.is_inference_mode_enabled():
        return torch.from_numpy(-np.sort(-values.detach().numpy()))
    return values.sort(descending=True).values
