"""``task=pl``: a dual that satisfies the Polyak–Łojasiewicz condition but is not concave.

g(x) = Mx and f(u, y) = ½‖u − c‖² − Σ h(yᵢ − uᵢ) with h(t) = t² + 3 sin²t, so Φ = ½‖Mx − c‖².
"""

from typing import Annotated, Any

import numpy as np
from pydantic import Field
from torch import Tensor

from nstorm.config.settings import NonNegative, NonNegativeInt
from nstorm.problem import Estimates, Role, State, Traits
from nstorm.rng import create_generator
from nstorm.tasks.base import Context, Trial
from nstorm.tasks.exact import ExactTrial, SmallTask, dot, norm

_INITIAL_DUAL_OFFSET = 1.5
"""y₁ − g(x₁), chosen where h is not convex."""


class PL(SmallTask):
    """The settings of ``task=pl``.

    Attributes:
        size: The length of x and of y.
        sigma: The standard deviation of the Gaussian noise on every value and gradient.
        seed: The seed of M and c.
    """

    size: Annotated[int, Field(ge=1, le=1000)]
    sigma: NonNegative
    seed: NonNegativeInt

    @property
    def traits(self) -> Traits:
        return Traits(dual=True, stochastic_outer=self.sigma > 0)

    def build(self, context: Context) -> Trial:
        return PLTrial(self, context)


class PLTrial(ExactTrial):
    """Also logs ``mean_grad_norm``, the running mean of ‖∇Φ‖, which the paper's Theorem 3 bounds.

    ξ is the noise on g and the noisy Jacobian. ζ is the noise on the two gradients of f.
    """

    outer_samples = 1
    optimum = 0.0

    def __init__(self, task: PL, context: Context) -> None:
        super().__init__(task, context)
        self.size = task.size
        self.sigma = task.sigma
        rng = create_generator(task.seed, "pl")
        left_vectors = np.linalg.qr(rng.standard_normal((task.size, task.size))).Q
        right_vectors = np.linalg.qr(rng.standard_normal((task.size, task.size))).Q
        singular_values = np.linspace(0.5, 1, task.size)
        self.matrix = self.tensor(left_vectors * singular_values @ right_vectors)
        self.target = self.tensor(rng.standard_normal(task.size))
        self.jacobian_entries = task.size**2
        self.jacobian_radius = 2 * task.size**0.5
        self.norm_sum = self._compute_gradient_norm(self.start()[0])

    def start(self) -> tuple[Tensor, Tensor]:
        x = self.repeated(np.zeros(self.size))
        return x, x + _INITIAL_DUAL_OFFSET

    def draw_inner(self, t: int, decay: float) -> tuple[Tensor, Tensor]:
        noise = self.draws.normal("inner", t, self.size + 1, self.size) * self.sigma
        return noise[:, 0], noise[:, 1:] + self.matrix

    def draw_outer(self, t: int) -> tuple[Tensor, ...]:
        return (self.draws.normal("outer", t, 2, self.size) * self.sigma).unbind(1)

    def inner(self, x: Tensor, xi: Any, role: Role) -> tuple[Tensor, Tensor]:
        noise, jacobian = xi
        return self._apply_matrix(x) + noise, jacobian

    def outer(self, u: Tensor, y: Tensor | None, zeta: Any, role: Role) -> tuple[Tensor, Tensor]:
        assert y is not None
        q_noise, w_noise = zeta
        angle = 2 * (y - u)
        h_derivative = angle + 3 * angle.sin()
        return u - self.target + h_derivative + q_noise, w_noise - h_derivative

    def exact(self, x: Tensor) -> tuple[Tensor, Tensor]:
        residual = self._apply_matrix(x) - self.target
        return dot(residual, residual) / 2, self._apply_transpose(residual)

    def compute_exact_estimates(self, x: Tensor, y: Tensor | None) -> Estimates:
        u = self._apply_matrix(x)
        q, w = self.outer(u, y, (0, 0), Role.PREVIOUS)
        return Estimates(x, y, u, self._apply_transpose(q), w)

    def compute_best_dual(self, x: Tensor) -> Tensor:
        return self._apply_matrix(x)

    def observe(self, state: State) -> None:
        self.norm_sum = self.norm_sum + self._compute_gradient_norm(state.x)

    def measure(self, state: State) -> dict[str, Tensor]:
        return super().measure(state) | {"mean_grad_norm": self.norm_sum / (state.t + 1)}

    def state_dict(self, run: int) -> dict[str, Any]:
        return {"norm_sum": self.norm_sum[run].item()}

    def load_state_dicts(self, saved: list[dict[str, Any]]) -> None:
        self.norm_sum = self.tensor([run_state["norm_sum"] for run_state in saved])

    def _apply_matrix(self, x: Tensor) -> Tensor:
        return dot(self.matrix, x[:, None])

    def _apply_transpose(self, q: Tensor) -> Tensor:
        return (self.matrix * q[..., None]).sum(1)

    def _compute_gradient_norm(self, x: Tensor) -> Tensor:
        return norm(self._apply_transpose(self._apply_matrix(x) - self.target))
