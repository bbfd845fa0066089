"""How each single-loop method estimates g, its Jacobian and the gradients of f.

Equation numbers are those of the NSTORM paper, whose v′ and v″ are V and q here.
"""

from typing import Any, Literal

from torch import Tensor

from nstorm.methods.estimators import Coefficient, ema, project_frobenius_ball, storm
from nstorm.problem import Memory, Problem, Role

EstimatorName = Literal["ema", "storm", "extrapolation"]
OuterGradients = tuple[Tensor, Tensor | None]
"""∇ᵤf, of shape (runs, len(g)), and ∇_y f, of shape (runs, len(y)) or None with no dual."""


class MovingAverageEstimator:
    """One step of SCGD's estimates: u is a moving average, and V, q and w are plain samples.

    Args:
        problem: The oracles.
        previous: The memory of the previous step, which is empty in the first step.
        memory: The memory of this step, which receives what the next step needs.
        jacobian_radius: C_g, the bound on a tracked Jacobian's norm, or None for no bound.
    """

    def __init__(
        self, problem: Problem, previous: Memory, memory: Memory, jacobian_radius: float | None
    ) -> None:
        self.problem = problem
        self.previous = previous
        self.memory = memory
        self.jacobian_radius = jacobian_radius

    @property
    def point_count(self) -> int:
        """The number of points at which this step evaluates each oracle."""
        return 1

    def estimate_inner(self, x: Tensor, xi: Any, beta: Coefficient) -> tuple[Tensor, Tensor | None]:
        """Return u ≈ g(x) and V ≈ ∂g(x), with the shapes of ``Problem.inner``."""
        g, jacobian = self.problem.inner(x, xi, Role.CURRENT)
        u = self.memory["u"] = ema(self.previous.get("u"), g, beta)
        return u, jacobian

    def estimate_outer(
        self, u: Tensor, y: Tensor | None, zeta: Any, beta: Coefficient, alpha: Coefficient
    ) -> tuple[OuterGradients, OuterGradients]:
        """Return the estimated gradients of f at (u, y), and those sampled on ``zeta`` alone."""
        sample = self.problem.outer(u, y, zeta, Role.SCORED)
        return sample, sample


class ExtrapolationEstimator(MovingAverageEstimator):
    """One step of accelerated SCGD's estimates: u averages g at an extrapolated point z.

    With z = x_{t−1} + (x_t − x_{t−1})/β, x_t is the same weighted average of the points z as u is
    of their values, so u does not lag behind an affine g. z may lie outside the constraint set.
    """

    def estimate_inner(self, x: Tensor, xi: Any, beta: Coefficient) -> tuple[Tensor, Tensor | None]:
        self.memory["x"] = x
        if not self.previous:
            return super().estimate_inner(x, xi, beta)
        z = self.previous["x"] + (x - self.previous["x"]) / beta
        g, _ = self.problem.inner(z, xi, Role.PREVIOUS)
        _, jacobian = self.problem.inner(x, xi, Role.CURRENT)
        u = self.memory["u"] = ema(self.previous["u"], g, beta)
        return u, jacobian


class StormEstimator(MovingAverageEstimator):
    """One step of NSTORM's estimates: u, V, q and w all follow the STORM rule.

    In the first step there is no previous point, and each estimate is its sample (line 4).
    """

    @property
    def point_count(self) -> int:
        return 2 if self.previous else 1

    def estimate_inner(self, x: Tensor, xi: Any, beta: Coefficient) -> tuple[Tensor, Tensor | None]:
        previous = self.previous
        previous_g, previous_jacobian = (
            self.problem.inner(previous["x"], xi, Role.PREVIOUS) if previous else (None, None)
        )
        g, jacobian = self.problem.inner(x, xi, Role.CURRENT)
        self.memory["x"] = x
        # Equation 4.
        u = self.memory["u"] = storm(previous.get("u"), g, previous_g, beta)
        if jacobian is None:
            return u, None
        # Equation 5.
        jacobian = storm(previous.get("V"), jacobian, previous_jacobian, beta)
        jacobian = self.memory["V"] = project_frobenius_ball(jacobian, self.jacobian_radius)
        return u, jacobian

    def estimate_outer(
        self, u: Tensor, y: Tensor | None, zeta: Any, beta: Coefficient, alpha: Coefficient
    ) -> tuple[OuterGradients, OuterGradients]:
        previous = self.previous
        previous_q, previous_w = (
            self.problem.outer(previous["u"], previous.get("y"), zeta, Role.PREVIOUS)
            if previous
            else (None, None)
        )
        q_sample, w_sample = sample = self.problem.outer(u, y, zeta, Role.SCORED)
        # Equation 6.
        q = self.memory["q"] = storm(previous.get("q"), q_sample, previous_q, beta)
        if y is None or w_sample is None:
            return (q, None), sample
        self.memory["y"] = y
        # Equation 7.
        w = self.memory["w"] = storm(previous.get("w"), w_sample, previous_w, alpha)
        return (q, w), sample


ESTIMATORS: dict[EstimatorName, type[MovingAverageEstimator]] = {
    "ema": MovingAverageEstimator,
    "extrapolation": ExtrapolationEstimator,
    "storm": StormEstimator,
}
