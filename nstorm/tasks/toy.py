"""``task=toy``: g(x) = 2x and f(u, y) = −2u² + 2uy − y²/2, with noise on every oracle."""

import math

from torch import Tensor

from nstorm.config.settings import NonNegative
from nstorm.problem import Estimates, Role, State, Traits
from nstorm.tasks.base import Context, Trial
from nstorm.tasks.exact import ExactTrial, SmallTask


class Toy(SmallTask):
    """The settings of ``task=toy``.

    Attributes:
        sigma: The standard deviation of the Gaussian noise on every value and gradient.
        x0: The initial x.
        y0: The initial y.
    """

    sigma: NonNegative
    x0: float
    y0: float

    @property
    def traits(self) -> Traits:
        return Traits(dual=True, stochastic_outer=self.sigma > 0)

    def build(self, context: Context) -> Trial:
        return ToyTrial(self, context)


class ToyTrial(ExactTrial):
    """Φ is 0 everywhere, so the gap is |y − 4x|, which is 0 on the line of stationary points.

    ξ and ζ have shape (runs, 2): the noise on the oracle's two results.
    """

    outer_samples = 1
    jacobian_entries = 1
    jacobian_radius = 10.0
    optimum = 0.0

    def __init__(self, task: Toy, context: Context) -> None:
        super().__init__(task, context)
        self.task = task

    def start(self) -> tuple[Tensor, Tensor]:
        return self.repeated([self.task.x0]), self.repeated([self.task.y0])

    def draw_inner(self, t: int, decay: float) -> Tensor:
        return self.draws.normal("inner", t, 2) * self.task.sigma

    def draw_outer(self, t: int) -> Tensor:
        return self.draws.normal("outer", t, 2) * self.task.sigma

    def inner(self, x: Tensor, xi: Tensor, role: Role) -> tuple[Tensor, Tensor]:
        return 2 * x + xi[:, :1], 2 + xi[:, None, 1:]

    def outer(self, u: Tensor, y: Tensor | None, zeta: Tensor, role: Role) -> tuple[Tensor, Tensor]:
        assert y is not None
        w = 2 * u - y
        return zeta[:, :1] - 2 * w, zeta[:, 1:] + w

    def exact(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return x.new_zeros(len(x)), x.new_zeros(x.shape)

    def compute_exact_estimates(self, x: Tensor, y: Tensor | None) -> Estimates:
        q, w = self.outer(2 * x, y, x.new_zeros(1, 2), Role.PREVIOUS)
        return Estimates(x, y, u=2 * x, v=2 * q, w=w)

    def compute_best_dual(self, x: Tensor) -> Tensor:
        return 4 * x

    def measure(self, state: State) -> dict[str, Tensor]:
        """Return the path too. ``grad_norm`` is that of f(g(x), y) in both variables."""
        assert state.y is not None
        x = state.x[:, 0]
        y = state.y[:, 0]
        objective, _ = self.exact(state.x)
        gap = (y - 4 * x).abs()
        return {"objective": objective, "gap": gap, "grad_norm": gap * 17**0.5, "x": x, "y": y}

    def evaluation_steps(self, steps: int, samples_per_step: int, most: int) -> set[int]:
        """Return evenly spaced steps, because the report plots the path."""
        return {*range(0, steps, math.ceil(steps / most)), steps}
