"""Update rules for the running estimate e of an expectation E h(z). No argument is modified."""

import torch
from torch import Tensor

Coefficient = float | Tensor
"""One value for all runs, or a tensor of shape (runs, 1) with one value for each run."""

_MIN_ENTRIES_FOR_RUN_LOOP = 1 << 14
"""From this Jacobian size, a loop over runs keeps ``pull_back``'s temporary in the CPU cache."""


def ema(estimate: Tensor | None, sample: Tensor, weight: Coefficient) -> Tensor:
    """Return the exponential moving average β·h(z_t) + (1−β)·e.

    Args:
        estimate: e, or None in the first step, which returns ``sample``.
        sample: h(z_t), with the shape of ``estimate``.
        weight: β, the weight of ``sample``.
    """
    return sample if estimate is None else estimate.lerp(sample, _align_axes(weight, sample))


def storm(
    estimate: Tensor | None, sample: Tensor, previous_sample: Tensor | None, weight: Coefficient
) -> Tensor:
    """Return the STORM estimate h(z_t) + (1−β)·(e − h(z_{t−1})).

    Args:
        estimate: e, or None in the first step, which returns ``sample``.
        sample: h(z_t), with the shape of ``estimate``.
        previous_sample: h(z_{t−1}) on the same random draw as ``sample``; None in the first step.
        weight: β.
    """
    if estimate is None or previous_sample is None:
        return sample
    if previous_sample is sample:  # The Jacobian of an affine g: one memory pass instead of three.
        return ema(estimate, sample, weight)
    return (estimate - previous_sample).mul_(1 - _align_axes(weight, sample)).add_(sample)


def project_frobenius_ball(jacobian: Tensor, radius: float | None) -> Tensor:
    """Project each matrix of ``jacobian``, (runs, len(g), len(x)), onto the ball of ``radius``.

    A ``radius`` of None returns ``jacobian``.
    """
    if radius is None:
        return jacobian
    norm = torch.linalg.vector_norm(jacobian, dim=(-2, -1), keepdim=True)
    return jacobian / (norm / radius).clamp_(min=1) if (norm > radius).any() else jacobian


def pull_back(jacobian: Tensor | None, q: Tensor) -> Tensor:
    """Return Vᵀq, of shape (runs, len(x)).

    Args:
        jacobian: V, of shape (runs, len(g), len(x)), or None for the identity.
        q: Shape (runs, len(g)).
    """
    if jacobian is None:
        return q
    # The rounding of a batched matrix product would depend on the number of runs.
    if jacobian.shape[-2] * jacobian.shape[-1] < _MIN_ENTRIES_FOR_RUN_LOOP:
        return (jacobian * q.unsqueeze(-1)).sum(-2)
    pairs = zip(jacobian, q[..., None], strict=True)
    return torch.stack([(matrix * column).sum(0) for matrix, column in pairs])


def _align_axes(weight: Coefficient, sample: Tensor) -> Coefficient:
    """Make a per-run ``weight`` broadcast against a Jacobian as well as against a vector."""
    return weight if isinstance(weight, (float, int)) or sample.ndim != 3 else weight[..., None]
