"""The interface between methods and problems: min over x, max over y of f(g(x), y) + r(x).

Points are flat tensors with a leading run axis, one row for each run. The type of a sample (ξ for
g, ζ for f) is the problem's choice; a method only passes it back to the oracles.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple

from torch import Tensor

from nstorm.constraints import Box, ConvexSet
from nstorm.rng import RandomStreams

Memory = dict[str, Tensor]


@dataclass(frozen=True)
class Traits:
    """The properties that decide whether a method applies. They are known before data is read.

    Attributes:
        dual: The problem has a dual variable y.
        stochastic_outer: f depends on a sample ζ.
        finite_sum: The problem implements ``FiniteSum``.
        inner_is_step: g is a training step from x, so g(x) is a point in the space of x.
        closed_form_dual: The problem implements ``Problem.maximise_dual``.
    """

    dual: bool = False
    stochastic_outer: bool = False
    finite_sum: bool = False
    inner_is_step: bool = False
    closed_form_dual: bool = False


class Role(Enum):
    """The purpose of an oracle call, which determines the side effects that it may have."""

    PREVIOUS = auto()
    """A point other than the current one, such as the previous step's. No side effects."""
    CURRENT = auto()
    """The current point. An inner optimiser may update its state."""
    SCORED = auto()
    """The current point, in the one call of a step that may also update BatchNorm statistics."""


@dataclass(frozen=True)
class State:
    """All that a method carries between steps. A step returns a new instance.

    Attributes:
        x: The primal variable, of shape (runs, len(x)).
        y: The dual variable, of shape (runs, len(y)), or None.
        memory: Estimates and moments, each with the run axis first. ``u`` estimates g(x).
        t: The number of completed steps.
        samples: The number of samples that each run has drawn.
        queries: The number of oracle queries that each run has made.
    """

    x: Tensor
    y: Tensor | None
    memory: Memory = field(default_factory=dict)
    t: int = 0
    samples: int = 0
    queries: int = 0

    def is_finite(self) -> Tensor:
        """Return whether x and y are finite, as a boolean tensor of shape (runs,)."""
        is_finite = self.x.isfinite().all(1)
        return is_finite if self.y is None else is_finite & self.y.isfinite().all(1)


class Estimates(NamedTuple):
    """A step's estimates, and the point (x, y) before its update, at which they apply.

    Attributes:
        u: The estimate of g(x).
        v: The estimate of ∇ₓf(g(x), y), without the regulariser.
        w: The estimate of ∇_y f(g(x), y), or None with no dual.
    """

    x: Tensor
    y: Tensor | None
    u: Tensor
    v: Tensor
    w: Tensor | None


class Problem(ABC):
    """Stochastic oracles for g and f.

    Attributes:
        x_set: The constraint set of x.
        y_set: The constraint set of y.
        inner_samples: The number of samples in one ξ.
        outer_samples: The number of samples in one ζ.
        jacobian_entries: The size of one run's dense Jacobian; 0 for the identity.
        jacobian_radius: An upper bound on the Frobenius norm of the true Jacobian, if known.
        step_scale: A factor on every step size, below 1 for fine-tuning.
    """

    traits: Traits
    x_set: ConvexSet = Box()
    y_set: ConvexSet = Box()
    inner_samples: int = 1
    outer_samples: int = 0
    jacobian_entries: int = 0
    jacobian_radius: float | None = None
    step_scale: float = 1.0

    @abstractmethod
    def start(self) -> tuple[Tensor, Tensor | None]:
        """Return x₁, of shape (runs, len(x)), and y₁, of shape (runs, len(y)) or None."""

    @abstractmethod
    def draw_inner(self, t: int, decay: float) -> Any:
        """Return ξ for step ``t``. ``decay`` is the schedule factor, for a g with a step size."""

    def draw_outer(self, t: int) -> Any:
        """Return ζ for step ``t``."""
        return None

    @abstractmethod
    def inner(self, x: Tensor, xi: Any, role: Role) -> tuple[Tensor, Tensor | None]:
        """Evaluate g at ``x``, of shape (runs, len(x)), on the sample ``xi``.

        Returns:
            g(x; ξ), of shape (runs, len(g)), and its Jacobian, of shape (runs, len(g), len(x)) or
            None for the identity.
        """

    @abstractmethod
    def outer(
        self, u: Tensor, y: Tensor | None, zeta: Any, role: Role
    ) -> tuple[Tensor, Tensor | None]:
        """Return the gradients of f(u, y; ζ) in ``u`` and in ``y``, with the shapes of those."""

    def maximise_dual(self, u: Tensor) -> Tensor:
        """Return the y that maximises f(u, y), if ``traits.closed_form_dual`` is set."""
        raise NotImplementedError

    def regularised(self, x: Tensor, v: Tensor) -> Tensor:
        """Return v + ∇r(x) without modifying ``v``. Both have shape (runs, len(x))."""
        return v

    def record_estimates(self, estimates: Estimates) -> None:  # noqa: B027
        """Receive a step's estimates. A problem that knows the exact values logs their errors."""

    def record_step_origin(self, origin: Tensor) -> None:  # noqa: B027
        """Receive the point, x or u, to which a single-loop method adds its step in x."""


class FiniteSum(Problem):
    """The mean over i of Fᵢ(mean over j of Gⱼ(x)), with no dual.

    Samples are index tensors, and every oracle averages over their last axis. The preceding axes
    broadcast against those of the point. ``outer`` takes the indices i as its ζ.

    Attributes:
        draws: The random streams of the runs.
        inner_terms: The number of functions Gⱼ.
        outer_terms: The number of functions Fᵢ.
    """

    draws: RandomStreams
    inner_terms: int
    outer_terms: int = 1

    @abstractmethod
    def value(self, x: Tensor, j: Tensor) -> Tensor:
        """Return the mean of Gⱼ(x), of shape (runs, len(g)), for ``j`` of shape (runs, count)."""

    @abstractmethod
    def pullback(self, x: Tensor, j: Tensor, q: Tensor) -> Tensor:
        """Return the mean of ∂Gⱼ(x)ᵀq, with the shape of ``x``, without forming the Jacobian."""

    def compute_paired_gradient(self, x: Tensor, u: Tensor, i: Tensor, j: Tensor) -> Tensor:
        """Return the mean of ∂Gⱼ(x)ᵀ∇Fᵢ(u) over the pairs (i, j), with the shape of ``x``.

        ``i`` and ``j`` both have shape (runs, pairs).
        """
        q, _ = self.outer(u[:, None], None, i[..., None], Role.CURRENT)
        return self.pullback(x[:, None], j[..., None], q).mean(1)
