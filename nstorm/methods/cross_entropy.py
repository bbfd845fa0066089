"""``method=ce``: the cross-entropy baseline for deep AUC."""

from typing import ClassVar

from nstorm.errors import InputError
from nstorm.methods.base import Method
from nstorm.problem import Problem, Role, State, Traits


class CrossEntropy(Method):
    """x ← g(x; ξ): the inner step alone, which is ordinary training on cross-entropy.

    The optimiser's settings are therefore the task's ``inner_*`` keys. The sampler and the
    schedules are those of the other methods.
    """

    draws_outer: ClassVar[bool] = False

    def check(self, traits: Traits) -> None:
        if not traits.inner_is_step:
            raise InputError(f"method={self.name} trains a classifier, so it needs task=auc")

    def step(self, problem: Problem, state: State, steps: int) -> State:
        t = state.t + 1
        xi = problem.draw_inner(t, self.decay(problem, state, steps))
        x, _ = problem.inner(state.x, xi, Role.SCORED)
        sample_count = problem.inner_samples
        return State(x, state.y, {}, t, state.samples + sample_count, state.queries + sample_count)
