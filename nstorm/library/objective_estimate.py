"""Estimate the objective Φ(x) = max over y of f(g(x), y) + r(x) of a ``Compositional`` problem."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from nstorm.compositional import Compositional
from nstorm.constraints import ConvexSet

_MAX_ROWS = 16_384
_MIN_CHUNK_ROWS = 512
_DRAW_COUNTS = {"inner": 128, "outer": 16}
"""For a source that is a function. The maximisation over y reads each outer sample many times."""
_FIRST_DRAW_INDEX = 1 << 40
"""Beyond the steps of any run, so that these samples are independent of a run's."""
_REPLICATE_COUNT = 4
_ASCENT_ITERATIONS = 60
_DUAL_BOUND_FACTOR = 10


class ObjectiveEstimate(NamedTuple):
    """Φ(x), and by how much f + r at the given y falls short of it. Infinite if undefined."""

    value: float
    dual_gap: float


@torch.no_grad()
def estimate_objective(
    problem: Compositional, x: Tensor, y: Tensor | None, replicate: int = 0
) -> ObjectiveEstimate:
    """Estimate Φ at flat (``x``, ``y``), on samples that depend only on ``replicate``.

    A finite sum of up to 16,384 rows is evaluated in full.
    """
    inner_samples = _draw_weighted_samples(problem, "inner", replicate)
    u: Any = sum(weight * problem.value(x, xi) for weight, xi in inner_samples)
    outer_samples = list(_draw_weighted_samples(problem, "outer", replicate))

    def evaluate_f(dual: Tensor | None) -> Any:
        return sum(weight * problem.evaluate_f(u, dual, zeta) for weight, zeta in outer_samples)

    value = float(evaluate_f(y))
    maximum = value if y is None else _maximise(evaluate_f, y, problem.y_set)
    objective = maximum + float(problem.evaluate_regulariser(x))
    if not math.isfinite(objective):
        return ObjectiveEstimate(math.inf, math.inf)
    return ObjectiveEstimate(objective, maximum - value)


def is_worse(problem: Compositional, x: Tensor, reference_x: Tensor, y: Tensor | None) -> bool:
    """Return whether Φ(``x``) exceeds Φ(``reference_x``) by more than the estimates' error."""
    is_exact = (
        problem.traits.finite_sum and max(problem.inner_terms, problem.outer_terms) <= _MAX_ROWS
    )
    differences = []
    for replicate in range(1 if is_exact else _REPLICATE_COUNT):
        value, reference = (
            estimate_objective(problem, point, y, replicate).value for point in (x, reference_x)
        )
        if math.inf in (value, reference):
            return value > reference
        differences.append(value - reference)
    rounding_error = 100 * torch.finfo(x.dtype).eps * abs(reference)
    return bool(np.mean(differences) > 3 * np.std(differences) + rounding_error)


def _draw_weighted_samples(
    problem: Compositional, stream: str, replicate: int
) -> Iterator[tuple[float, Any]]:
    """Yield samples of ``stream`` with weights that sum to 1."""
    source = problem.sources[stream]
    if source is None:
        yield 1.0, None
    elif callable(source):
        count = _DRAW_COUNTS[stream]
        for index in range(replicate * count, (replicate + 1) * count):
            yield 1 / count, problem.draw_sample(stream, _FIRST_DRAW_INDEX + index)
    else:
        row_count = problem.inner_terms if stream == "inner" else problem.outer_terms
        size = min(row_count, _MAX_ROWS)
        rows = problem.draws.subset(f"objective_{stream}", replicate, row_count, size)
        for chunk in rows.split(max(problem.batch_size, _MIN_CHUNK_ROWS), dim=1):
            yield chunk.shape[1] / size, chunk


def _maximise(function: Callable[[Tensor], Tensor], y: Tensor, y_set: ConvexSet) -> float:
    """Return the maximum that projected gradient ascent with backtracking finds from ``y``.

    The ascent is confined to a box well beyond ``y``. Where f is unbounded in y, as a Lagrangian
    is at an infeasible x, the result is then a finite penalty.
    """
    differentiate = torch.func.grad_and_value(function)
    bound = _DUAL_BOUND_FACTOR * (1 + float(y.abs().max()))
    gradient, value = differentiate(y)
    step_size = 1 / (float(gradient.abs().max()) or 1)
    for _ in range(_ASCENT_ITERATIONS):
        candidate = y_set.project((y + step_size * gradient).clamp(-bound, bound))
        if torch.allclose(candidate, y):
            break
        candidate_gradient, candidate_value = differentiate(candidate)
        if candidate_value - value > (gradient * (candidate - y)).sum().abs() / 3:
            y = candidate
            gradient = candidate_gradient
            value = candidate_value
            step_size *= 2
        else:
            step_size /= 4
    return float(value)
