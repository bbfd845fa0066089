"""The orthogonalised step of Muon (Jordan et al. 2024), on a flat vector of parameters."""

from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

_NEWTON_SCHULZ_COEFFICIENTS = 3.4445, -4.7750, 2.0315
"""Muon's quintic iteration, which brings singular values near 1 but does not converge to it."""
_NEWTON_SCHULZ_ITERATIONS = 5


def orthogonalise_(direction: Tensor, shapes: Sequence[torch.Size]) -> Tensor:
    """Orthogonalise each weight's part of ``direction`` in place, with one row for each output.

    Every row then has a norm near 1. Vectors and one-row matrices are unchanged.
    ``torch.optim.Muon`` cannot be used: it owns its parameters and rejects convolutions.

    Args:
        direction: (parameters,).
        shapes: The shapes of the parameters that ``direction`` concatenates.

    Returns:
        ``direction``.
    """
    matrices_by_shape = defaultdict(list)
    for part, shape in zip(direction.split([s.numel() for s in shapes]), shapes, strict=True):
        if len(shape) > 1 and 1 < shape[0] < len(part):
            matrices_by_shape[shape[0], len(part) // shape[0]].append(part.view(shape[0], -1))
    for (row_count, column_count), matrices in matrices_by_shape.items():
        stack = torch.stack(matrices)
        if row_count <= column_count:
            stack = _apply_newton_schulz(stack)
        else:
            stack = _apply_newton_schulz(stack.mT).mT * (row_count / column_count) ** 0.5
        torch._foreach_copy_(matrices, stack.unbind())
    return direction


def _apply_newton_schulz(wide: Tensor) -> Tensor:
    a, b, c = _NEWTON_SCHULZ_COEFFICIENTS
    wide = wide / torch.linalg.matrix_norm(wide, keepdim=True).clamp(min=1e-12)
    for _ in range(_NEWTON_SCHULZ_ITERATIONS):
        gram = wide @ wide.mT
        wide = torch.baddbmm(wide, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), wide, beta=a)
    return wide
