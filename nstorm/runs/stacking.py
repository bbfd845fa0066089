"""Decide which jobs of a sweep advance together, on the run axis of one trial."""

import json
from collections.abc import Hashable, Sequence
from itertools import batched

from nstorm.data.base import Data
from nstorm.methods.stacking import get_stacking_key
from nstorm.runs.job import Job
from nstorm.tasks.exact import SmallTask

_MAX_RUN_COUNT = 128
"""Each run keeps its lock file open, and some systems allow a process only 256 files."""
_MAX_JACOBIAN_ELEMENTS = 2**20
"""Beyond this, arithmetic dominates a step, so more runs add memory and save no time."""


def get_job_stacking_key(job: Job) -> Hashable | None:
    """Return a key that is equal for jobs that can share a trial, or None if ``job`` cannot."""
    if job.options.action != "train" or not isinstance(job.task, SmallTask):
        return None
    shared_config = {key: value for key, value in job.config.items() if key != "method"}
    return json.dumps(shared_config, default=str), get_stacking_key(job.method)


def split_stack(jobs: Sequence[Job], data: Data) -> list[Sequence[Job]]:
    """Split ``jobs``, which have equal stacking keys, into batches of a bounded size."""
    if len(jobs) == 1:
        return [jobs]
    job = jobs[0]
    seeds = job.options.seeds
    trial = job.build_trial(seeds[:1], data, job.resolve_device())
    # If the task does not declare its Jacobian's size, assume that it is square.
    element_count = trial.jacobian_entries or job.method.start(trial).x.numel() ** 2
    run_count = min(_MAX_RUN_COUNT, _MAX_JACOBIAN_ELEMENTS // element_count)
    return list(batched(jobs, max(1, run_count // len(seeds))))
