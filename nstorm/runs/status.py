"""Summarise a run from its result, or from what its directory holds so far."""

from dataclasses import replace

from nstorm.runs.job import Run
from nstorm.runs.lock import is_run_locked
from nstorm.runs.reuse import find_reusable_result, get_replacement_reason
from nstorm.runs.summary import RunStatus, RunSummary
from nstorm.storage.records import RunInfo, RunResult

_MAX_UNFINISHED_PROGRESS = 0.999


def summarise_result(run: Run, result: RunResult, *, reused: bool = False) -> RunSummary:
    """Return the summary of a run that has ended with ``result``."""
    return RunSummary(
        run.job.title,
        run.seed,
        result.status,
        run.directory.path,
        result.to_dict(),
        reused=reused,
        progress=0.0 if result.status == "failed" else 1.0,
        seconds=result.train_seconds,
    )


def inspect_run(run: Run) -> RunSummary:
    """Return the summary of ``run`` as it is stored. Nothing is written."""
    if result := find_reusable_result(run):
        return summarise_result(run, result)
    directory = run.directory
    info = directory.read_record(RunInfo)
    result = directory.read_record(RunResult)
    status: RunStatus
    if is_run_locked(run):
        status = "running"
    elif get_replacement_reason(run) or not (info or result):
        status = "missing"
    elif result:
        status = "failed" if result.status == "failed" else "corrupt"
    else:
        status = "interrupted"
    content = result.to_dict() if result and status == "failed" else None
    summary = RunSummary(run.job.title, run.seed, status, directory.path, content)
    if info is None or info.steps == 0 or status == "missing":
        return summary
    try:
        columns = directory.read_metrics()
        progress = min(_MAX_UNFINISHED_PROGRESS, float(columns["step"][-1]) / info.steps)
        return replace(summary, progress=progress, seconds=float(columns["seconds"][-1]))
    except (OSError, ValueError, KeyError):
        return summary
