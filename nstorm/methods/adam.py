"""``method=adam``: the baseline that treats a minibatch's objective as an ordinary loss."""

from typing import ClassVar

from nstorm.config.settings import Positive, UnitFraction
from nstorm.errors import InputError
from nstorm.methods.base import Method, count_queries
from nstorm.methods.estimators import pull_back
from nstorm.problem import Estimates, Problem, Role, State, Traits


class MinibatchAdam(Method):
    """Adam on the minibatch objective, max over y of f(g(x; ξ), y; ζ) + r(x).

    Its gradient is biased unless f is affine in u, and the bias falls with the batch size. On a
    constraint set, the projection is in Adam's metric.

    Attributes:
        lr: The step size.
        beta1: The decay of the first moment.
        beta2: The decay of the second moment.
        eps: Added to the square root of the second moment.

    Reference:
        Kingma and Ba, "Adam: A Method for Stochastic Optimization", ICLR 2015.
    """

    lr: Positive
    beta1: UnitFraction
    beta2: UnitFraction
    eps: Positive

    per_run_settings: ClassVar[tuple[str, ...]] = ("lr", "beta1", "beta2", "eps")

    def check(self, traits: Traits) -> None:
        if traits.dual and not traits.closed_form_dual:
            raise InputError(
                f"method={self.name} maximises over y on each minibatch, so it needs task=dro or "
                "a problem with no dual"
            )

    def step(self, problem: Problem, state: State, steps: int) -> State:
        t = state.t + 1
        decay = self.decay(problem, state, steps)
        g, jacobian = problem.inner(state.x, problem.draw_inner(t, decay), Role.CURRENT)
        y = None if state.y is None else problem.maximise_dual(g)
        q, w = problem.outer(g, y, problem.draw_outer(t), Role.SCORED)
        v = pull_back(jacobian, q)
        problem.record_estimates(Estimates(state.x, y, g, v, w))
        gradient = problem.regularised(state.x, v)

        # The same averages of the constant 1 are the bias corrections, 1 − βᵗ.
        ones = gradient.new_ones(len(gradient), 1)
        memory = {
            key: state.memory.get(key, 0) * beta + sample * (1 - beta)
            for key, sample, beta in (
                ("first_moment", gradient, self.beta1),
                ("first_correction", ones, self.beta1),
                ("second_moment", gradient.square(), self.beta2),
                ("second_correction", ones, self.beta2),
            )
        }
        metric = (memory["second_moment"] / memory["second_correction"]).sqrt_().add_(self.eps)
        direction = memory["first_moment"] / memory["first_correction"] / metric
        x = problem.x_set.project(state.x - direction * (self.lr * decay), metric)

        samples = state.samples + self.samples_per_step(problem)
        queries = state.queries + count_queries(problem, jacobian)
        return State(x, y, memory, t, samples, queries)
