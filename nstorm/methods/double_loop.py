"""The step of sc_scsg and csvrg."""

import math
from collections.abc import Callable
from typing import ClassVar, NamedTuple

from torch import Tensor

from nstorm.config.settings import Positive, PositiveInt
from nstorm.errors import InputError
from nstorm.methods.base import Method
from nstorm.problem import Estimates, FiniteSum, Memory, Problem, Role, State, Traits

_CHUNK_SIZE = 1024
"""The number of terms in one oracle call of a snapshot."""


class LoopParameters(NamedTuple):
    """The paper's |D₁|, |D₂|, |𝒜|, K and η, in that order."""

    inner_set_size: int
    outer_set_size: int
    estimate_size: int
    epoch_steps: int
    eta: float


class DoubleLoop(Method):
    """Stochastically controlled gradient descent, for a finite sum with no dual.

    Every K steps, take a snapshot x̃ and draw D₁ and D₂ without replacement. Each step then draws
    a set 𝒜 and b pairs (i, j)::

        G̃ = G_D₁(x̃)        ṽ = ∂G_D₁(x̃)ᵀ ∇F_D₂(G̃)        Ĝ = G_𝒜(x) − G_𝒜(x̃) + G̃
        v = mean over the pairs of [∂Gⱼ(x)ᵀ∇Fᵢ(Ĝ) − ∂Gⱼ(x̃)ᵀ∇Fᵢ(G̃)] + ṽ
        x ← Π(x − η (v + ∇r(x)))

    Attributes:
        pairs: b. The paper's Algorithm 1 is b = 1, and its Algorithm 2 is b > 1.
        epsilon: The target accuracy, from which Corollary 5 derives the settings that are None.
            If it is None too, D is the full set, which gives Compositional-SVRG.
        scale: The factor on the step size of Corollary 5.
        snapshot_size: |D|.
        estimate_size: |𝒜|.
        epoch_steps: K.
        eta: η.
        random_snapshot: Whether an epoch starts from a random iterate of the previous epoch
            instead of the last one.

    Example:
        >>> import torch, nstorm
        >>> problem = nstorm.Compositional(
        ...     g=lambda x, rows: x - rows.mean(),
        ...     f=lambda u, y, zeta: u.square().sum(),
        ...     x0=torch.zeros(1),
        ...     inner=torch.arange(5.0),
        ... )
        >>> round(nstorm.solve(problem, "csvrg", steps=50, eta=0.2).x.item(), 3)
        2.0

    Reference:
        Liu et al., "Stochastically Controlled Stochastic Gradient for the Convex and Non-convex
        Composition problem", arXiv 1809.02505.
    """

    pairs: PositiveInt
    epsilon: Positive | None
    scale: Positive
    snapshot_size: PositiveInt | None
    estimate_size: PositiveInt | None
    epoch_steps: PositiveInt | None
    eta: Positive | None
    random_snapshot: bool

    per_run_settings: ClassVar[tuple[str, ...]] = ("scale",)

    def check(self, traits: Traits) -> None:
        if traits.dual or not traits.finite_sum:
            raise InputError(
                f"method={self.name} needs a finite sum with no dual: mean_variance, sne, "
                "portfolio with task.periods=1, or policy_evaluation with task.robust=false"
            )

    def find_ignored_settings(self, traits: Traits) -> dict[str, str]:
        if type(self) is not DoubleLoop:  # A subclass may read any setting.
            return {}
        replacements = {"scale": "eta", "epsilon": "snapshot_size"}
        return {
            key: f"method.{replacement} replaces it"
            for key, replacement in replacements.items()
            if getattr(self, replacement) is not None
        }

    def resolve_parameters(self, inner_terms: int, outer_terms: int) -> LoopParameters:
        """Return the parameters for sums of these lengths, filling unset ones by Corollary 5."""
        term_count = max(inner_terms, outer_terms)
        default_size = _ceil_with_tolerance(1 / self.epsilon) if self.epsilon else term_count
        set_size = min(term_count, self.snapshot_size or default_size)
        base_eta = self.pairs**0.6 * set_size**-0.4
        default_estimate_size = min(set_size, _ceil_with_tolerance(self.pairs / base_eta))
        return LoopParameters(
            inner_set_size=min(set_size, inner_terms),
            outer_set_size=min(set_size, outer_terms),
            estimate_size=self.estimate_size or default_estimate_size,
            epoch_steps=self.epoch_steps or _ceil_with_tolerance(self.pairs**0.5 * base_eta**-1.5),
            eta=self.eta or self.scale * base_eta,
        )

    def step(self, problem: Problem, state: State, steps: int) -> State:
        """Take iteration k of epoch s of the paper's Algorithm 2 (Algorithm 1 if b = 1)."""
        assert isinstance(problem, FiniteSum)
        parameters = self.resolve_parameters(problem.inner_terms, problem.outer_terms)
        t = state.t + 1
        epoch, k = divmod(state.t, parameters.epoch_steps)
        x = state.x
        memory = dict(state.memory)

        # The outer loop: an epoch starts with the snapshot x̃, G̃ and ṽ.
        if k == 0:
            x = memory.get("chosen", x)
            memory = _compute_snapshot(problem, parameters, x, epoch)
        snapshot_x = memory["anchor"]
        snapshot_g = memory["anchor_g"]
        snapshot_v = memory["anchor_v"]

        # Equation 3.3: Ĝ = G_𝒜(x) − G_𝒜(x̃) + G̃.
        batch = problem.draws.integers("estimate", t, problem.inner_terms, parameters.estimate_size)
        g = problem.value(x, batch) - problem.value(snapshot_x, batch) + snapshot_g

        # The variance-reduced gradient, from b independent pairs (i, j).
        i = problem.draws.integers("pair_outer", t, problem.outer_terms, self.pairs)
        j = problem.draws.integers("pair_inner", t, problem.inner_terms, self.pairs)
        v = (
            problem.compute_paired_gradient(x, g, i, j)
            - problem.compute_paired_gradient(snapshot_x, snapshot_g, i, j)
            + snapshot_v
        )
        problem.record_estimates(Estimates(x, None, g, v, None))

        # The update, and the candidate for the next snapshot.
        eta = parameters.eta * self.decay(problem, state, steps)
        x = problem.x_set.project(x - problem.regularised(x, v) * eta)
        if self.random_snapshot:
            chosen_k = problem.draws.integers("snapshot", epoch, parameters.epoch_steps, 1)
            memory["chosen"] = x.where(chosen_k == k, memory.get("chosen", x))

        samples, queries = self._count_cost(problem, parameters, takes_snapshot=k == 0)
        return State(x, None, memory, t, state.samples + samples, state.queries + queries)

    def _count_cost(
        self, problem: FiniteSum, parameters: LoopParameters, *, takes_snapshot: bool
    ) -> tuple[int, int]:
        """Return the samples and the queries of one step."""
        draws_outer = problem.traits.stochastic_outer
        samples = parameters.estimate_size + self.pairs * (1 + draws_outer)
        queries = 2 * parameters.estimate_size + 4 * self.pairs
        if takes_snapshot:
            samples += parameters.inner_set_size + parameters.outer_set_size * draws_outer
            queries += 2 * parameters.inner_set_size + parameters.outer_set_size
        return samples, queries


def _compute_snapshot(
    problem: FiniteSum, parameters: LoopParameters, x: Tensor, epoch: int
) -> Memory:
    """Draw D₁ and D₂, and return x̃, G̃ = G_D₁(x̃) and ṽ = ∂G_D₁(x̃)ᵀ∇F_D₂(G̃) as a new memory."""
    draws = problem.draws
    inner_set = draws.subset("inner_set", epoch, problem.inner_terms, parameters.inner_set_size)
    outer_set = draws.subset("outer_set", epoch, problem.outer_terms, parameters.outer_set_size)
    g = _average_in_chunks(lambda j: problem.value(x, j), inner_set)
    q = _average_in_chunks(lambda i: problem.outer(g, None, i, Role.CURRENT)[0], outer_set)
    v = _average_in_chunks(lambda j: problem.pullback(x, j, q), inner_set)
    return {"anchor": x, "anchor_g": g, "anchor_v": v}


def _average_in_chunks(oracle: Callable[[Tensor], Tensor], indices: Tensor) -> Tensor:
    """Return the mean of ``oracle`` over ``indices``, with temporaries of one chunk's size."""
    first_term, *other_terms = (
        oracle(chunk) * (chunk.shape[-1] / indices.shape[-1])
        for chunk in indices.split(_CHUNK_SIZE, -1)
    )
    return sum(other_terms, first_term)


def _ceil_with_tolerance(value: float) -> int:
    """Return the ceiling of a value that may exceed an integer by a rounding error."""
    return math.ceil(value * (1 - 1e-12))
