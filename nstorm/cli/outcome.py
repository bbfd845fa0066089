"""Execute one job's config, and end a command with a summary of its jobs."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from omegaconf import DictConfig

from nstorm.cli.common import resolve_config
from nstorm.console import log_to_console
from nstorm.runs.origin import JobOrigin
from nstorm.runs.summary import (
    Objective,
    RunSummary,
    compute_objective,
    format_job_summary,
    format_status_counts,
    list_failures,
)

_MAX_LISTED_DIRECTORIES = 5


@dataclass(frozen=True)
class JobOutcome:
    """What a job produced.

    Attributes:
        name: The overrides that distinguish the job within its sweep.
        summaries: One for each seed that the job reached.
        errors: The errors that no run recorded, such as an invalid setting or a killed worker.
    """

    name: str
    summaries: Sequence[RunSummary] = ()
    errors: Sequence[str] = ()

    @property
    def objective(self) -> Objective | None:
        """None unless every seed has a value for it."""
        return None if self.errors else compute_objective(self.summaries)


def execute_config(config: DictConfig, origin: JobOrigin) -> JobOutcome:
    """Validate and execute a job's ``config``.

    Raises:
        InputError: If the data or the settings cannot be used.
    """
    # Import torch late, so that --help and misspelt keys get an immediate response.
    from nstorm.runs.execute import execute_job
    from nstorm.runs.job import Job

    with log_to_console():  # A launcher's worker has not configured logging.
        return JobOutcome(origin.name, execute_job(Job.parse(resolve_config(config), origin)))


def report_outcomes(config: DictConfig, outcomes: Sequence[JobOutcome]) -> str | None:
    """Print a summary of ``outcomes``, and return an error message if there are failures."""
    reached_outcomes = [outcome for outcome in outcomes if outcome.summaries]
    runs = [run for outcome in outcomes for run in outcome.summaries]
    failures = [
        f"{outcome.name}: {error}".removeprefix(": ")
        for outcome in outcomes
        for error in outcome.errors
    ]
    if runs and config.action == "status":
        for outcome in reached_outcomes:
            print(_format_outcome(outcome))
        print(f"== {config.label or 'total'}: {format_status_counts(runs)}")
    elif runs:
        _print_rankings(reached_outcomes)
        paths = [run.path for run in runs if run.path]
        if len(outcomes) > 1 or len(paths) > _MAX_LISTED_DIRECTORIES:
            paths = list(dict.fromkeys(path.parents[1] for path in paths))
        print("Results:", *paths, sep="\n  ")
        failures += list_failures(runs)
    if len(outcomes) == len(failures) == 1:
        return f"error: {failures[0]}"
    return "\n  ".join([f"error: {len(failures)} failure(s)", *failures]) if failures else None


def _format_outcome(outcome: JobOutcome) -> str:
    return f"{outcome.name or outcome.summaries[0].title}: {format_job_summary(outcome.summaries)}"


def _print_rankings(outcomes: Sequence[JobOutcome]) -> None:
    """Print the jobs of each problem from the best objective to the worst.

    A task setting that changes the optimum makes another problem, with gaps of another scale.
    """
    outcomes_by_problem = defaultdict(list)
    for outcome in outcomes:
        run = outcome.summaries[0]
        optimum = run.result.get("optimum") if run.result else None
        outcomes_by_problem[run.problem, None if optimum is None else f"{optimum:.6g}"].append(
            outcome
        )
    for (problem, _), ranking in outcomes_by_problem.items():
        ranking.sort(key=_get_loss)
        for outcome in ranking:
            print(_format_outcome(outcome))
        best = ranking[0]
        has_finished = all(run.status == "finished" for run in best.summaries)
        if len(ranking) > 1 and best.objective and has_finished:
            print(f"Best {best.objective.metric} on {problem}: {best.name}")


def _get_loss(outcome: JobOutcome) -> float:
    return outcome.objective.loss if outcome.objective else math.inf
