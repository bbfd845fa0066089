"""The step of scgd, ascgd, scgda, pdsca, nstorm and ada_nstorm."""

from typing import NamedTuple, Self

from pydantic import model_validator
from torch import Tensor

from nstorm.config.settings import NonNegative, Positive, UnitFraction, Weight
from nstorm.constraints import ConvexSet
from nstorm.errors import InputError
from nstorm.methods.base import Method, count_queries
from nstorm.methods.estimators import Coefficient, ema, pull_back
from nstorm.methods.oracle_estimators import ESTIMATORS, EstimatorName
from nstorm.methods.preconditioners import DiagonalPreconditioner, GeneratorName
from nstorm.problem import Estimates, Memory, Problem, State, Traits

MAX_JACOBIAN_ENTRIES = 50_000_000
"""The limit for all runs on the run axis together. A STORM step holds about six such tensors."""


class Coefficients(NamedTuple):
    """The numbers that one step uses: η_t, β_t, α_t and the settings of the same names."""

    eta: Coefficient
    beta: Coefficient
    alpha: Coefficient
    gamma: Coefficient
    lam: Coefficient
    v_weight: Coefficient
    tau: Coefficient
    rho: Coefficient
    lower_bound: Coefficient
    upper_bound: Coefficient


class SingleLoop(Method):
    """Estimate u ≈ g(x), V ≈ ∂g(x), q ≈ ∇ᵤf and w ≈ ∇_y f from one ξ and one ζ, then update x, y.

    With v = Vᵀq + ∇r(x) and diagonal matrices A and B::

        x̃ = argmin over X of ⟨v, x⟩ + ‖x − x_t‖²_A / 2γ        x ← x + η (x̃ − x)
        ỹ = argmax over Y of ⟨w, y⟩ − ‖y − y_t‖²_B / 2λ        y ← y + η (ỹ − y)
        η = decay · (m + t)^(−eta_power)        β = min(1, c1 · (m + t − 1)^(−beta_power))

    Attributes:
        estimator: ``storm`` applies STORM to u, V, q and w. ``ema`` averages u and samples the
            rest, and ``extrapolation`` does so with g evaluated at an extrapolated point.
        gamma: γ, the step size of x.
        lam: λ, the step size of y.
        c2: Replaces ``c1`` in the formula for α, the weight of the new sample in w.
        beta: A constant β, or None for the formula.
        alpha: A constant α, or None for the formula.
        v_weight: The weight of the new Vᵀq in a moving average of it; 1 disables the average.
        jacobian_radius: C_g, or None for the problem's bound.
        generator: The ``DiagonalPreconditioner`` rule for A, or None for the identity. Its
            settings are ``tau``, ``rho``, ``lower_bound`` and ``upper_bound``.
        adaptive_dual: Whether ``generator`` also applies to B.
        keep_inner_step: Whether the update is x ← u + η (x̃ − x), for a g that is a training step.

    Example:
        >>> import torch, nstorm
        >>> problem = nstorm.Compositional(
        ...     g=lambda x, xi: x - 1, f=lambda u, y, zeta: u.square().sum(), x0=torch.zeros(1)
        ... )
        >>> round(nstorm.solve(problem, "nstorm", steps=200, gamma=1.0).x.item(), 3)
        1.0

    Reference:
        Liu et al., "Faster Stochastic Variance Reduction Methods for Compositional MiniMax
        Optimization", AAAI 2024.
    """

    estimator: EstimatorName
    gamma: Positive
    lam: Positive
    m: NonNegative
    eta_power: NonNegative
    beta_power: NonNegative
    c1: Positive
    c2: Positive
    beta: Weight | None
    alpha: Weight | None
    v_weight: Weight
    jacobian_radius: Positive | None
    generator: GeneratorName | None
    adaptive_dual: bool
    tau: UnitFraction
    rho: Positive
    lower_bound: NonNegative
    upper_bound: Positive
    keep_inner_step: bool

    @model_validator(mode="after")
    def _validate_bounds(self) -> Self:
        if self.lower_bound > self.upper_bound:
            raise ValueError(
                f"method.lower_bound={self.lower_bound} must not exceed "
                f"method.upper_bound={self.upper_bound}"
            )
        return self

    def check(self, traits: Traits) -> None:
        if self.keep_inner_step and not traits.inner_is_step:
            raise InputError("method.keep_inner_step needs a g that is a training step (task=auc)")
        if self.estimator == "extrapolation" and traits.dual:
            raise InputError(
                f"method={self.name} (method.estimator=extrapolation) needs a problem with no dual"
            )
        averages_outer = self.estimator == "storm" and traits.stochastic_outer
        has_x_residual = (averages_outer and self.beta != 1) or self.v_weight < 1
        has_y_residual = averages_outer and self.alpha != 1
        needs_y_residual = self.adaptive_dual and traits.dual
        has_residuals = has_x_residual and (has_y_residual or not needs_y_residual)
        if self.generator == "adabelief" and not has_residuals:
            raise InputError(
                "method.generator=adabelief scales by the difference between a sampled gradient of "
                "f and its estimate, which is always zero here (f has no noise, or its gradient is "
                "not averaged); use adam, amsgrad or adabound"
            )

    def find_ignored_settings(self, traits: Traits) -> dict[str, str]:
        if type(self) is not SingleLoop:  # A subclass may read any setting.
            return {}
        uses_alpha = traits.dual and self.estimator == "storm"
        ignored: dict[str, str] = {}

        def ignore(reason: str, *keys: str) -> None:
            for key in keys:
                ignored.setdefault(key, reason)

        if not traits.dual:
            ignore("the task has no dual", "lam", "c2", "alpha", "adaptive_dual")
        if self.estimator != "storm":
            ignore("method.estimator is not storm", "c2", "alpha", "jacobian_radius")
        if traits.inner_is_step:
            ignore("the task's Jacobian is the identity", "jacobian_radius")
        if self.generator is None:
            ignore("method.generator is null", "tau", "rho", "adaptive_dual")
        if self.generator != "adabound":
            ignore("method.generator is not adabound", "lower_bound", "upper_bound")
        if self.alpha is not None:
            ignore("method.alpha is a constant", "c2")
        if self.beta is not None:
            ignore("method.beta is a constant", "c1")
            if self.alpha is not None or not uses_alpha:
                ignore("method.beta is a constant", "beta_power")
        return ignored

    def start(self, problem: Problem) -> State:
        state = super().start(problem)
        entry_count = len(state.x) * problem.jacobian_entries
        if entry_count > MAX_JACOBIAN_ENTRIES:
            raise InputError(
                f"method={self.name} stores a dense Jacobian: {len(state.x)} run(s) need "
                f"{entry_count:,} entries, and the limit is {MAX_JACOBIAN_ENTRIES:,}. Use fewer "
                "seeds at once, a smaller problem, or method=sc_scsg, which never forms it"
            )
        return state

    def step(self, problem: Problem, state: State, steps: int) -> State:
        """Take one iteration of the paper's Algorithm 2, whose line numbers the comments give.

        Algorithm 1 is the case A = B = I and λ = 1, in which lines 13 to 15 reduce to its line 12.
        """
        t = state.t + 1
        x = state.x
        y = state.y
        decay = self.decay(problem, state, steps)
        coefficients = self.compute_coefficients(state, decay)
        eta, beta, alpha, gamma, lam, v_weight, tau, rho, lower_bound, upper_bound = coefficients
        memory: Memory = {}
        radius = self.jacobian_radius or problem.jacobian_radius
        estimator = ESTIMATORS[self.estimator](problem, state.memory, memory, radius)

        # Lines 2, 6 and 7: u and V by equations 4 and 5. At t = 1 each is its sample (line 4).
        xi = problem.draw_inner(t, decay)
        u, jacobian = estimator.estimate_inner(x, xi, beta)

        # Lines 8, 9 and 11: q and w by equations 6 and 7.
        zeta = problem.draw_outer(t)
        (q, w), (q_sample, w_sample) = estimator.estimate_outer(u, y, zeta, beta, alpha)

        # Line 10: the chain rule. PDSCA also averages the product.
        v = pull_back(jacobian, q)
        if self.v_weight < 1:
            v = memory["v"] = ema(state.memory.get("v"), v, v_weight)
        problem.record_estimates(Estimates(x, y, u, v, w))
        gradient = problem.regularised(x, v)

        # Line 13: the diagonals of A and B by equations 9 and 10. None is the identity.
        x_metric = y_metric = None
        if self.generator:
            preconditioner = DiagonalPreconditioner(
                self.generator, tau, rho, lower_bound, upper_bound, state.memory, memory
            )
            x_metric = preconditioner.update_diagonal(
                "a", gradient, lambda: pull_back(jacobian, q_sample) - v
            )
            if self.adaptive_dual and w is not None and w_sample is not None:
                y_metric = preconditioner.update_diagonal("b", w, lambda: w_sample - w)

        # Lines 14 and 15: x ← x + η (x̃ − x) and y ← y + η (ỹ − y).
        x_direction = _compute_proximal_direction(problem.x_set, x, gradient * -gamma, x_metric)
        origin = u if self.keep_inner_step else x
        problem.record_step_origin(origin)
        x = x_direction.mul_(eta).add_(origin)
        if y is not None and w is not None:
            y_direction = _compute_proximal_direction(problem.y_set, y, w * lam, y_metric)
            y = y_direction.mul_(eta).add_(y)

        queries = estimator.point_count * count_queries(problem, jacobian)
        samples = self.samples_per_step(problem)
        return State(x, y, memory, t, state.samples + samples, state.queries + queries)

    def compute_coefficients(self, state: State, decay: float) -> Coefficients:
        """Return the coefficients of step ``state.t + 1``, whose schedule factor is ``decay``."""
        return Coefficients(*self.compute_weights(state.t + 1, decay), *self.get_constants())

    def compute_weights(self, t: int, decay: float) -> tuple[float, float, float]:
        """Return η, β and α of step ``t``, whose schedule factor is ``decay``."""
        weight_factor = (self.m + t - 1) ** -self.beta_power if t > 1 else 1.0
        eta = decay * (self.m + t) ** -self.eta_power
        beta = self.beta or min(1.0, self.c1 * weight_factor)
        alpha = self.alpha or min(1.0, self.c2 * weight_factor)
        return eta, beta, alpha

    def get_constants(self) -> tuple[float, float, float, float, float, float, float]:
        """Return the fields of ``Coefficients`` that follow ``alpha``."""
        moment_settings = self.tau, self.rho, self.lower_bound, self.upper_bound
        return self.gamma, self.lam, self.v_weight, *moment_settings

    def diagnostics(self, state: State) -> dict[str, Tensor]:
        """Return, for adabound, the fraction of coordinates and steps above ``upper_bound``."""
        return {
            key: total / state.t for key, total in state.memory.items() if key.endswith("_bound")
        }


def _compute_proximal_direction(
    constraint: ConvexSet, point: Tensor, scaled_gradient: Tensor, metric: Tensor | None
) -> Tensor:
    """Return Π(point + scaled_gradient / metric) − point, with Π taken in the same ``metric``.

    ``scaled_gradient`` is overwritten.
    """
    if metric is not None:
        scaled_gradient.div_(metric)
    return constraint.project(scaled_gradient.add_(point), metric) - point
