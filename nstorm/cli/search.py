"""Search settings with Optuna's tree-structured Parzen estimator.

A search keeps no state of its own. The sampler is seeded and finished runs are reused, so the
same command proposes the same trials again, and trains only those that have no result yet.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import optuna
from hydra.core.override_parser.types import IntervalSweep, Override, RangeSweep, Transformer
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from nstorm.cli.dispatch import SweepJob, format_overrides
from nstorm.cli.ignored_settings import check_setting_is_used
from nstorm.cli.outcome import JobOutcome
from nstorm.errors import InputError

_SIGNIFICANT_DIGITS = 4


@dataclass(frozen=True)
class SearchSpace:
    """The ``distributions`` of the searched settings, by dotted key."""

    distributions: dict[str, BaseDistribution]

    @classmethod
    def parse(cls, overrides: Sequence[Override]) -> Self:
        """Convert ``interval``, ``range`` and ``choice`` overrides, optionally tagged ``log``.

        Raises:
            InputError: If there is no override, or one is not a valid distribution.
        """
        if not overrides:
            raise InputError(
                "hydra.sweeper.trials needs a setting to search, such as "
                "'method.gamma=tag(log,interval(0.001,1))'"
            )
        distributions = {}
        for override in overrides:
            try:
                distributions[override.key_or_group] = _create_distribution(override)
            except ValueError as error:
                raise InputError(f"{override.input_line}: {error}") from None
        return cls(distributions)

    def check_settings(self, base_job: SweepJob) -> None:
        """Raise ``InputError`` if the method of ``base_job`` ignores a searched setting."""
        value_lists = list(map(_list_example_values, self.distributions.values()))
        for key in self.distributions:
            jobs = (
                _create_trial_job(base_job, dict(zip(self.distributions, values, strict=True)))
                for values in itertools.product(*value_lists)
            )
            check_setting_is_used(key, jobs)

    def search(
        self,
        base_job: SweepJob,
        run_jobs: Callable[[Sequence[SweepJob]], list[JobOutcome]],
        *,
        trial_count: int,
        batch_size: int,
    ) -> list[JobOutcome]:
        """Optimise the objective of ``base_job`` over this space.

        Args:
            base_job: The job whose settings the trials replace.
            run_jobs: Returns the outcomes of a batch of jobs.
            trial_count: The number of trials.
            batch_size: How many trials are proposed together, and can run in parallel.

        Returns:
            The outcome of each distinct trial. The search stops early if no trial of the
            first batch has an objective.
        """
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0, constant_liar=True))
        outcomes: dict[str, JobOutcome] = {}
        for first_index in range(0, trial_count, batch_size):
            count = min(batch_size, trial_count - first_index)
            trials = [study.ask(self.distributions) for _ in range(count)]
            jobs = [
                _create_trial_job(base_job, self._round_values(trial.params)) for trial in trials
            ]
            for trial, outcome in zip(trials, run_jobs(jobs), strict=True):
                outcomes[outcome.name] = outcome
                if outcome.objective:
                    study.tell(trial, outcome.objective.loss)
                else:
                    study.tell(trial, state=optuna.trial.TrialState.FAIL)
            if not any(outcome.objective for outcome in outcomes.values()):
                error = (
                    f"the search stopped, because none of its first {count} trials has an "
                    "objective, which needs a result for every seed and, for auc, a validation set"
                )
                return [*outcomes.values(), JobOutcome(base_job.name, errors=[error])]
        return list(outcomes.values())

    def _round_values(self, parameters: dict[str, Any]) -> dict[str, Any]:
        """Return ``parameters`` with continuous values rounded, so that they can be retyped."""
        values = dict(parameters)
        for key, distribution in self.distributions.items():
            if isinstance(distribution, FloatDistribution):
                rounded = float(f"{values[key]:.{_SIGNIFICANT_DIGITS}g}")
                values[key] = min(max(rounded, distribution.low), distribution.high)
        return values


def _create_distribution(override: Override) -> BaseDistribution:
    sweep = override.value()
    if isinstance(sweep, IntervalSweep | RangeSweep):
        start: Any = sweep.start
        is_log = "log" in sweep.tags
        if isinstance(sweep, IntervalSweep):
            end: Any = sweep.end
            distribution_type = IntDistribution if isinstance(start, int) else FloatDistribution
            return distribution_type(start, end, log=is_log)
        if isinstance(start, int) and isinstance(sweep.step, int) and sweep.step > 0:
            last = max(sweep.range())
            return IntDistribution(start, int(last), log=is_log, step=sweep.step)
    choices: list[Any] = list(override.sweep_iterator(Transformer.encode))
    return CategoricalDistribution(choices)


def _list_example_values(distribution: BaseDistribution) -> Sequence[Any]:
    """Return all choices, or one number in the range."""
    if isinstance(distribution, FloatDistribution):
        return [(distribution.low + distribution.high) / 2]
    if isinstance(distribution, IntDistribution):
        return [distribution.high]
    assert isinstance(distribution, CategoricalDistribution)
    return distribution.choices


def _create_trial_job(base_job: SweepJob, values: dict[str, Any]) -> SweepJob:
    name = " ".join([base_job.name, *format_overrides(values)]).strip()
    return base_job.replace_values(values, name)
