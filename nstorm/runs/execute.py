"""Train the runs of a job that have no reusable result."""

import errno
import logging
import os
import traceback
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack, closing
from functools import cache
from itertools import batched
from pathlib import Path

import torch

from nstorm.data.base import Data
from nstorm.errors import InputError
from nstorm.runs.identity import compute_digest
from nstorm.runs.job import Job, Run
from nstorm.runs.lock import try_lock_run
from nstorm.runs.loop import TrainingLoop
from nstorm.runs.reuse import find_reusable_result, plan_start
from nstorm.runs.scheduler import Steps, get_max_concurrency, interleave_runs, reserve_device
from nstorm.runs.stacking import split_stack
from nstorm.runs.status import inspect_run, summarise_result
from nstorm.runs.summary import RunSummary
from nstorm.runs.writer import RunWriter
from nstorm.storage.checkpoint import Checkpoint
from nstorm.tracking.tracker import Tracker

logger = logging.getLogger(__name__)
_warn_once = cache(logger.warning)

_MAX_PRINTED_NOTES = 20
# W&B allows 128 characters in a group's name and 64 in a tag.
_MAX_GROUP_NAME_LENGTH = 110
_MAX_TAG_LENGTH = 64


def execute_job(job: Job) -> list[RunSummary]:
    """Return the result of ``execute_jobs`` for ``job`` alone."""
    return execute_jobs([job])[0]


def execute_jobs(jobs: Sequence[Job]) -> list[list[RunSummary]]:
    """Execute ``options.action`` (train, status or fetch) of ``jobs``.

    An exception during training fails only the runs of its trial, and is recorded in their results.

    Args:
        jobs: One job, or several with the same ``get_job_stacking_key``, which advance together.

    Returns:
        For each job, one summary for each seed, or none for ``fetch``.

    Raises:
        InputError: If the data or the settings cannot be used.
        SystemExit: If the disk is full.
    """
    job = jobs[0]
    options = job.options
    if options.action == "status" and job.dataset.needs_download(options.data_dir):
        return [[RunSummary(job.title, seed, "missing") for seed in options.seeds]]
    if int(os.environ.get("WORLD_SIZE", 1)) > 1 and "TORCHELASTIC_RUN_ID" in os.environ:
        raise InputError("nstorm-train is one process a run; under torchrun, use nstorm.AUCTrainer")
    try:
        data = job.dataset.load(options.data_dir)
        _log_notes(data)
        if options.action == "fetch":
            return [[]]
        summaries: dict[Path, RunSummary] = {}
        runs_by_job = []
        for stack in split_stack(jobs, data):
            stack_runs = [member.create_runs(data) for member in stack]
            runs_by_job += stack_runs
            if options.action == "train":
                distinct_runs = {run.directory.path: run for runs in stack_runs for run in runs}
                summaries |= _train_runs(stack[0], list(distinct_runs.values()))
    except OSError as error:
        if not _is_disk_full_error(error):
            raise
        raise SystemExit(
            f"error: the disk is full ({error}). Earlier checkpoints are intact: free some space "
            "and run the same command again"
        ) from None
    return [
        [summaries.get(run.directory.path) or inspect_run(run) for run in runs]
        for runs in runs_by_job
    ]


def _log_notes(data: Data) -> None:
    for note in data.notes[-_MAX_PRINTED_NOTES:]:
        _warn_once(note)
    if (omitted_count := len(data.notes) - _MAX_PRINTED_NOTES) > 0:
        _warn_once(f"{omitted_count} more such notes are in each run's train.log")


def _is_disk_full_error(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def _train_runs(job: Job, runs: Sequence[Run]) -> dict[Path, RunSummary]:
    """Return the summaries by run directory, except for the runs that another process holds."""
    summaries: dict[Path, RunSummary] = {}
    pending_runs = [run for run in runs if not _try_reuse(run, summaries)]
    if pending_runs:
        with reserve_device(job) as device:
            seeds = [run.seed for run in pending_runs]
            context = job.create_context(seeds, pending_runs[0].data, device)
            groups = batched(pending_runs, job.task.get_max_run_count(context))
            generators = [train_group(job, group, device, summaries) for group in groups]
            interleave_runs(generators, get_max_concurrency(job, device), device)
    return summaries


def _try_reuse(run: Run, summaries: dict[Path, RunSummary]) -> bool:
    """If ``run`` has a reusable result, add it to ``summaries`` and to the job's experiment."""
    result = find_reusable_result(run)
    if result:
        run.directory.add_experiment(run.job.options.label)
        summaries[run.directory.path] = summarise_result(run, result, reused=True)
    return result is not None


def train_group(
    job: Job, runs: Sequence[Run], device: torch.device, summaries: dict[Path, RunSummary]
) -> Steps:
    """Train ``runs`` on one run axis, yielding before each step.

    Runs that another process holds or has finished in the meantime are skipped. Each run that
    ends or is reused is added to ``summaries``, by run directory.
    """
    with ExitStack() as stack:
        # A kill between two seeds' checkpoints leaves them at different steps.
        writers_by_step: dict[int | None, list[RunWriter]] = defaultdict(list)
        checkpoints_by_step: dict[int | None, list[Checkpoint]] = defaultdict(list)
        for run in runs:
            if not stack.enter_context(try_lock_run(run)):
                run.directory.add_experiment(job.options.label)
            elif not _try_reuse(run, summaries):
                plan = plan_start(run)
                tracker = stack.enter_context(closing(_create_tracker(run)))
                step = plan.checkpoint.state["t"] if plan.checkpoint else None
                writers_by_step[step].append(RunWriter(run, plan, tracker))
                if plan.checkpoint:
                    checkpoints_by_step[step].append(plan.checkpoint)
        for step, writers in writers_by_step.items():
            yield from _train_trial(job, writers, checkpoints_by_step[step], device)
            for writer in writers:
                assert writer.result is not None
                summaries[writer.run.directory.path] = summarise_result(writer.run, writer.result)


def _create_tracker(run: Run) -> Tracker:
    job = run.job
    name = f"{job.title} {job.origin.name}".strip().replace(" ", "_")[:_MAX_GROUP_NAME_LENGTH]
    tags = [*job.title.split(), job.options.label]
    return Tracker(
        job.options.wandb,
        run.directory,
        group=f"{name}_{compute_digest(run.settings)}",
        job_type=job.task.name,
        tags=[tag[:_MAX_TAG_LENGTH] for tag in dict.fromkeys(tags) if tag],
        config={**job.config, "seeds": [run.seed], "seed": run.seed},
        monitor_system=job.task.trains_model,
    )


def _train_trial(
    job: Job, writers: Sequence[RunWriter], checkpoints: Sequence[Checkpoint], device: torch.device
) -> Steps:
    loop = None
    try:
        trial = job.build_trial(
            [writer.run.seed for writer in writers], writers[0].run.data, device
        )
        loop = TrainingLoop(job, trial, writers, checkpoints)
        with torch.inference_mode(job.task.inference_mode):
            yield from loop.run()
    except Exception as error:
        if _is_disk_full_error(error) or (loop is None and isinstance(error, InputError)):
            raise
        for writer in writers:
            if writer.result is None:
                writer.record_failure(f"{type(error).__name__}: {error}", traceback.format_exc())
