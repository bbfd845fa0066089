"""``task=policy_evaluation``: a linear value function for a random Markov decision process.

gₛ(x) = zₛᵀx − E[R(s, s′) + discount·zₛ′ᵀx]        r(x) = penalty · Σ xₗ²/(1 + xₗ²)
f = (1/S) Σ yₛuₛ² − ‖y − 1/S‖², with y on the simplex, or uniform unless ``robust``
"""

from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from nstorm.config.settings import NonNegative, NonNegativeInt, PositiveInt, UnitFraction
from nstorm.constraints import Simplex
from nstorm.problem import Estimates, FiniteSum, Role, Traits
from nstorm.rng import create_generator
from nstorm.tasks import reference
from nstorm.tasks.base import Context, Trial
from nstorm.tasks.exact import CertifiedTrial, SmallTask, dot, multiply_rows


class PolicyEvaluation(SmallTask):
    """The settings of ``task=policy_evaluation``.

    Attributes:
        states: S. The transition and reward tables have S² entries.
        actions: The number of actions, among which the policy chooses uniformly.
        features: The length of x and of each state's feature vector z.
        discount: The discount factor.
        penalty: The weight of the regulariser.
        robust: Whether y is a dual variable; otherwise it is fixed at uniform weights.
        seed: The seed of the decision process.
    """

    states: Annotated[int, Field(ge=1, le=10_000)]
    actions: PositiveInt
    features: Annotated[int, Field(ge=1, le=10_000)]
    discount: UnitFraction
    penalty: NonNegative
    robust: bool
    seed: NonNegativeInt

    @property
    def traits(self) -> Traits:
        return Traits(dual=self.robust, finite_sum=True)

    def build(self, context: Context) -> Trial:
        return PolicyTrial(self, context)


class PolicyTrial(CertifiedTrial, FiniteSum):
    """ξ is one sampled next state for each state.

    As a finite sum, Gⱼ takes j as the next state of every state s, with weight S·P(s, j).
    """

    y_set = Simplex()

    def __init__(self, task: PolicyEvaluation, context: Context) -> None:
        super().__init__(task, context)
        self.task = task
        state_count = task.states
        rng = create_generator(task.seed, "policy_evaluation")
        transitions = np.zeros((state_count, state_count))
        for _ in range(task.actions):
            weights = rng.random((state_count, state_count)) + 1e-5
            transitions += weights / (task.actions * weights.sum(1, keepdims=True))
        self.transition_cdf = self.tensor(transitions.cumsum(1)[:, :-1].copy())
        self.rewards = self.tensor(rng.random((state_count, state_count)))
        self.features = self.tensor(rng.random((state_count, task.features)))
        self.next_state_jacobian = -task.discount * self.features
        self.importance_weights = self.tensor(state_count * transitions.T.copy())
        self.jacobian = self.features + self.tensor(transitions) @ self.next_state_jacobian
        self.mean_rewards = dot(self.tensor(transitions), self.rewards)
        self.state_indices = torch.arange(state_count, device=self.device)
        self.inner_terms = state_count
        self.jacobian_entries = state_count * task.features
        self.jacobian_radius = 2 * self.jacobian.norm().item()

    def start(self) -> tuple[Tensor, Tensor | None]:
        x = self.repeated(np.zeros(self.task.features))
        return x, self.compute_best_dual(x) if self.traits.dual else None

    def draw_inner(self, t: int, decay: float) -> tuple[Tensor, Tensor]:
        """Return the sample's Jacobian and rewards, which determine the affine g."""
        shape = (self.task.states,)
        quantiles = self.draws.take("next", t, shape, lambda rng, size: rng.random(size))
        next_states = torch.searchsorted(self.transition_cdf, quantiles.T.contiguous())
        next_states = next_states.T.contiguous()
        jacobian = torch.embedding(self.next_state_jacobian, next_states).add_(self.features)
        return jacobian, self.rewards[self.state_indices, next_states]

    def inner(self, x: Tensor, xi: tuple[Tensor, Tensor], role: Role) -> tuple[Tensor, Tensor]:
        jacobian, rewards = xi
        values = torch.stack([dot(matrix, row) for matrix, row in zip(jacobian, x, strict=True)])
        return values - rewards, jacobian

    def outer(
        self, u: Tensor, y: Tensor | None, zeta: object, role: Role
    ) -> tuple[Tensor, Tensor | None]:
        state_count = self.task.states
        if y is None:
            return u * (2 / state_count**2), None
        return y * u * (2 / state_count), u * u / state_count - 2 * (y - 1 / state_count)

    def regularised(self, x: Tensor, v: Tensor) -> Tensor:
        return v + 2 * self.task.penalty * x / (1 + x * x).square()

    def value(self, x: Tensor, j: Tensor) -> Tensor:
        next_terms = dot(self.next_state_jacobian[j], x[:, None])[..., None] - self.rewards.T[j]
        return multiply_rows(self.features, x) + (self.importance_weights[j] * next_terms).mean(1)

    def pullback(self, x: Tensor, j: Tensor, q: Tensor) -> Tensor:
        weights = dot(self.importance_weights[j], q[:, None])[..., None]
        return multiply_rows(self.features.T, q) + (weights * self.next_state_jacobian[j]).mean(1)

    def compute_paired_gradient(self, x: Tensor, u: Tensor, i: Tensor, j: Tensor) -> Tensor:
        # There is one F, so all pairs share its gradient.
        q, _ = self.outer(u, None, None, Role.CURRENT)
        return self.pullback(x, j, q)

    def exact(self, x: Tensor) -> tuple[Tensor, Tensor]:
        state_count = self.task.states
        u = self._compute_bellman_residuals(x)
        y = self._compute_state_weights(u)
        squares = x * x
        penalty = self.task.penalty * (squares / (1 + squares)).sum(-1)
        value = dot(y, u * u) / state_count - (y - 1 / state_count).square().sum(-1) + penalty
        q, _ = self.outer(u, y, None, Role.PREVIOUS)
        return value, self.regularised(x, multiply_rows(self.jacobian.T, q))

    def compute_exact_estimates(self, x: Tensor, y: Tensor | None) -> Estimates:
        u = self._compute_bellman_residuals(x)
        q, w = self.outer(u, y, None, Role.PREVIOUS)
        return Estimates(x, y, u, multiply_rows(self.jacobian.T, q), w)

    def compute_best_dual(self, x: Tensor) -> Tensor:
        return self._compute_state_weights(self._compute_bellman_residuals(x))

    def search(self, function: reference.SmoothFunction) -> reference.Optimum:
        return reference.find_stationary_point(function, np.zeros(self.task.features))

    def _compute_bellman_residuals(self, x: Tensor) -> Tensor:
        """Return the exact g(x)."""
        return multiply_rows(self.jacobian, x) - self.mean_rewards

    def _compute_state_weights(self, u: Tensor) -> Tensor:
        """Return the y that maximises f(u, y), or uniform weights unless ``robust``."""
        if not self.task.robust:
            return torch.full_like(u, 1 / self.task.states)
        # The projection is invariant to a shift. Without one, the huge u of a diverging run would
        # round y to zero, and its objective would appear to be below the optimum.
        scores = u * u / (2 * self.task.states)
        return self.y_set.project(scores - scores.amax(-1, keepdim=True))
