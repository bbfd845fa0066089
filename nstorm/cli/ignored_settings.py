"""Reject a sweep over a setting that its method ignores, because its jobs would give one result."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from nstorm.cli.dispatch import SweepJob
from nstorm.errors import InputError

_PREFIX = "method."


def check_swept_settings(jobs: Sequence[SweepJob]) -> None:
    """Apply ``check_setting_is_used`` to each key in which otherwise equal ``jobs`` differ."""
    jobs_by_axis = defaultdict(list)
    for job in jobs:
        overrides = frozenset(job.overrides)
        for override in overrides:
            jobs_by_axis[override.partition("=")[0], overrides - {override}].append(job)
    varied_jobs: dict[tuple[str, str, str], list[SweepJob]] = defaultdict(list)
    for (key, _), axis_jobs in jobs_by_axis.items():
        if len(axis_jobs) > 1:
            choices = axis_jobs[0].config.hydra.runtime.choices
            varied_jobs[key.lstrip("+"), choices.method, choices.task] += axis_jobs
    for (key, _, _), same_method_jobs in varied_jobs.items():
        check_setting_is_used(key, same_method_jobs)


def check_setting_is_used(key: str, jobs: Iterable[SweepJob]) -> None:
    """Check the dotted ``key`` against ``jobs``, at least one, of one method on one task.

    Raises:
        InputError: If ``key`` is a method setting, and the method ignores it in every job.
    """
    if not key.startswith(_PREFIX):
        return
    from nstorm.runs.job import Job  # It imports torch, which a sweeper seldom needs otherwise.

    for sweep_job in jobs:
        try:
            job = Job.parse(sweep_job.resolve_config())
        except InputError:  # The job reports this itself, and the other jobs still run.
            return
        reason = job.method.find_ignored_settings(job.task.traits).get(key.removeprefix(_PREFIX))
        if reason is None:
            return
    raise InputError(
        f"method={job.method.name} ignores {key} on task={job.task.name}, because {reason}. "
        f"Sweep {key} only where it has an effect"
    )
