"""The base class of optimisation methods."""

from abc import abstractmethod
from typing import ClassVar

from torch import Tensor

from nstorm.config.settings import Settings, UnitFraction
from nstorm.methods.schedules import SCHEDULES, Schedule
from nstorm.problem import Problem, State, Traits


class Method(Settings):
    """Frozen settings, and a step that maps one ``State`` to the next.

    Attributes:
        name: The name in run directories and reports.
        schedule: How step sizes decay over the run.
        warmup: The fraction of steps over which step sizes rise linearly from zero.
        draws_outer: Whether a step draws an outer sample ζ as well as an inner sample ξ.
        per_run_settings: The numeric settings that only ``step`` reads, and that it also accepts
            as tensors of shape (runs, 1). Jobs that differ only in these advance together. A
            subclass does not inherit the declaration.
    """

    name: str
    schedule: Schedule = "constant"
    warmup: UnitFraction = 0.0

    draws_outer: ClassVar[bool] = True
    per_run_settings: ClassVar[tuple[str, ...]] = ()

    def check(self, traits: Traits) -> None:
        """Raise ``InputError`` if the method cannot solve a problem with these ``traits``."""

    def find_ignored_settings(self, traits: Traits) -> dict[str, str]:
        """Return the settings without effect on a problem with ``traits``, each with the reason."""
        return {}

    def start(self, problem: Problem) -> State:
        """Return the state before the first step.

        Raises:
            InputError: The method cannot solve ``problem``.
        """
        self.check(problem.traits)
        return State(*problem.start())

    @abstractmethod
    def step(self, problem: Problem, state: State, steps: int) -> State:
        """Return the state after step ``state.t + 1``.

        Args:
            problem: The oracles and constraint sets.
            state: The current state, which must not be modified.
            steps: The length of the whole run, for the schedule.
        """

    def decay(self, problem: Problem, state: State, steps: int) -> float:
        """Return the factor on every step size in step ``state.t + 1`` of ``steps``."""
        warmup_factor = min(1.0, (state.t + 1) / (self.warmup * steps)) if self.warmup else 1.0
        return problem.step_scale * warmup_factor * SCHEDULES[self.schedule](state.t / steps)

    def samples_per_step(self, problem: Problem) -> int:
        """Return the number of samples that a step draws, which converts epochs to steps."""
        return problem.inner_samples + self.draws_outer * problem.outer_samples

    def diagnostics(self, state: State) -> dict[str, Tensor]:
        """Return additional columns of ``metrics.csv``, each of shape (runs,)."""
        return {}


def count_queries(problem: Problem, jacobian: Tensor | None) -> int:
    """Return the queries of one ``outer`` call and one ``inner`` call that gave ``jacobian``."""
    return problem.inner_samples * (1 if jacobian is None else 2) + max(1, problem.outer_samples)
