"""Base classes of the small tasks: float64, all seeds on one run axis, and an exact objective."""

from abc import abstractmethod
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor

from nstorm.problem import Estimates, FiniteSum, Role, State
from nstorm.rng import RandomStreams
from nstorm.storage.files import format_csv
from nstorm.tasks.base import Context, Row, Task, Trial
from nstorm.tasks.reference import Optimum, SmoothFunction

_PROGRESS_COLUMNS = ("step", "samples", "queries", "seconds")
_MIN_EVALUATIONS = 10
_STEPS_PER_EVALUATION = 40
"""An evaluation costs several steps, so a short run has at most one for this many steps."""


class SmallTask(Task):
    """A task whose trial advances all seeds of a job together, without autograd."""

    seeds_together: ClassVar[bool] = True
    inference_mode: ClassVar[bool] = True


class ExactTrial(Trial):
    """A trial that logs Φ, its gap to ``optimum`` and the norm of its gradient mapping.

    Subclasses that implement ``compute_exact_estimates`` and ``compute_best_dual`` also log the
    squared errors of a method's estimates and of its dual.

    Args:
        task: The settings, which give the traits.
        context: The seeds and the device.

    Attributes:
        runs: The length of the run axis.
        draws: The random streams of the runs.
    """

    _estimates: Estimates | None = None

    def __init__(self, task: Task, context: Context) -> None:
        self.traits = task.traits
        self.device = context.device
        self.runs = len(context.seeds)
        self.draws = RandomStreams(context.seeds, context.device)

    @abstractmethod
    def exact(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return Φ(x), of shape (runs,), and ∇Φ(x), with the shape (runs, len(x)) of ``x``."""

    def compute_exact_estimates(self, x: Tensor, y: Tensor | None) -> Estimates | None:
        """Return g(x) and the gradients of f(g(x), y) in the oracles' units, or None if unknown."""
        return None

    def compute_best_dual(self, x: Tensor) -> Tensor | None:
        """Return y*(x), of shape (runs, len(y)), or None if it is unknown."""
        return None

    @property
    def optimum(self) -> float | None:
        """The minimum of Φ, computed independently of the methods, or None if it is unknown."""
        return None

    @property
    def headline(self) -> str:
        return "objective" if self.optimum is None else "gap"

    def tensor(self, values: Any) -> Tensor:
        """Return ``values`` as a float64 tensor on the trial's device."""
        return torch.as_tensor(values, dtype=torch.float64, device=self.device)

    def repeated(self, values: Any) -> Tensor:
        """Return the vector ``values`` once for each run, with shape (runs, len(values))."""
        return self.tensor(values).repeat(self.runs, 1)

    def measure(self, state: State) -> dict[str, Tensor]:
        """Return the task's columns of ``metrics.csv``, each of shape (runs,)."""
        objective, gradient = self.exact(state.x)
        gradient_mapping = state.x - self.x_set.project(state.x - gradient)
        gap = {} if self.optimum is None else {"gap": objective - self.optimum}
        return {"objective": objective, **gap, "grad_norm": norm(gradient_mapping)}

    def record_estimates(self, estimates: Estimates) -> None:
        self._estimates = estimates

    def _measure_errors(self, state: State) -> dict[str, Tensor]:
        """Return the known squared errors of the last step's estimates and of ``state.y``."""
        pairs: dict[str, tuple[Tensor | None, Tensor | None]] = {}
        estimates = self._estimates
        if estimates and (exact := self.compute_exact_estimates(estimates.x, estimates.y)):
            pairs["u_error"] = estimates.u, exact.u
            pairs["v_error"] = estimates.v, exact.v
            pairs["w_error"] = estimates.w, exact.w
        if state.y is not None:
            pairs["y_error"] = state.y, self.compute_best_dual(state.x)
        return {
            name: (actual - expected).square().sum(-1)
            for name, (actual, expected) in pairs.items()
            if actual is not None and expected is not None
        }

    def evaluation_steps(self, steps: int, samples_per_step: int, most: int) -> set[int]:
        count = min(most, max(_MIN_EVALUATIONS, steps // _STEPS_PER_EVALUATION))
        return {0, steps, *np.geomspace(1, steps, count).round().astype(int).tolist()}

    def evaluate(self, state: State) -> list[Row]:
        metrics = self.measure(state) | self._measure_errors(state)
        columns = {name: values.tolist() for name, values in metrics.items()}
        return [{name: values[run] for name, values in columns.items()} for run in range(self.runs)]

    def conclude(self, state: State, run: int, rows: list[Row]) -> tuple[Row, dict[str, Any]]:
        metrics = {name: value for name, value in rows[-1].items() if name not in _PROGRESS_COLUMNS}
        return metrics, {"solution.csv": self.solution(state.x[run].tolist())}

    def solution(self, x: list[float]) -> str:
        """Return the text of ``solution.csv`` for one run's final ``x``."""
        rows = [(f"x{number}", value) for number, value in enumerate(x, start=1)]
        return format_csv(["name", "value"], rows)

    def facts(self) -> dict[str, Any]:
        return {"optimum": self.optimum}


# The rounding of a matrix product depends on its number of rows, and a run's result must not
# depend on the other runs. These three functions round every row identically.


def dot(a: Tensor, b: Tensor) -> Tensor:
    """Return the inner products of ``a`` and ``b`` along the last axis, with broadcasting."""
    return (a * b).sum(-1)


def norm(a: Tensor) -> Tensor:
    """Return the Euclidean norms of ``a`` along the last axis."""
    return dot(a, a).sqrt()


def multiply_rows(matrix: Tensor, rows: Tensor) -> Tensor:
    """Return ``matrix @ row`` for each row, for a ``matrix`` that is too large to broadcast.

    Args:
        matrix: Shape (m, n).
        rows: Shape (runs, n). The result has shape (runs, m).
    """
    # The copy gives every row the same memory alignment, on which BLAS rounding can depend.
    return torch.stack([matrix @ row.clone() for row in rows])


class CertifiedTrial(ExactTrial):
    """A trial whose optimum is computed numerically, on first use."""

    @abstractmethod
    def search(self, function: SmoothFunction) -> Optimum:
        """Minimise ``function``, which is Φ, with a routine of ``nstorm.tasks.reference``.

        Raises:
            InputError: The result cannot be certified.
        """

    @cached_property
    def reference(self) -> Optimum:
        """The result of ``search``."""

        def evaluate_objective(point: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = self.exact(self.tensor(point)[None])
            return value.item(), gradient[0].cpu().numpy()

        # With one thread, the rounding does not depend on the machine's or launcher's thread count.
        with threadpool_limits(1, "blas"):
            return self.search(evaluate_objective)

    @property
    def optimum(self) -> float:
        return self.reference.value

    def facts(self) -> dict[str, Any]:
        return super().facts() | {"certificate": self.reference.certificate}


class SampledSum(ExactTrial, FiniteSum):
    """A finite sum whose samples ξ and ζ are batches of indices.

    Args:
        task: As for ``ExactTrial``.
        context: As for ``ExactTrial``.
        term_count: The number of functions Gⱼ, which is also the number of functions Fᵢ.
        batch_size: The number of indices in ξ and in ζ.
    """

    def __init__(self, task: Task, context: Context, term_count: int, batch_size: int) -> None:
        super().__init__(task, context)
        self.inner_terms = self.outer_terms = term_count
        self.inner_samples = self.outer_samples = batch_size

    @abstractmethod
    def compute_jacobian(self, x: Tensor, j: Tensor) -> Tensor:
        """Return the mean of ∂Gⱼ(x), of shape (runs, len(g), len(x)), for single-loop methods."""

    def draw_inner(self, t: int, decay: float) -> Tensor:
        return self.draws.integers("inner", t, self.inner_terms, self.inner_samples)

    def draw_outer(self, t: int) -> Tensor:
        return self.draws.integers("outer", t, self.outer_terms, self.outer_samples)

    def inner(self, x: Tensor, xi: Tensor, role: Role) -> tuple[Tensor, Tensor]:
        return self.value(x, xi), self.compute_jacobian(x, xi)
