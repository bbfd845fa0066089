"""Decide whether a stored run is reused, resumed or replaced. Nothing here writes a file."""

from dataclasses import dataclass

from nstorm.runs.job import Run
from nstorm.storage.checkpoint import Checkpoint
from nstorm.storage.integrity import find_corrupt_files
from nstorm.storage.records import CorruptRecordError, RunInfo, RunResult


@dataclass(frozen=True)
class StartPlan:
    """How to start a run that has no reusable result.

    Attributes:
        info: The ``run.json`` of the earlier attempt, if the run continues that attempt.
        checkpoint: What to resume from, or None to start at step 0.
        archives_directory: Whether the existing directory moves to ``.replaced`` first.
        reason: What to tell the user, if earlier work is repeated.
    """

    info: RunInfo | None = None
    checkpoint: Checkpoint | None = None
    archives_directory: bool = False
    reason: str | None = None


def find_reusable_result(run: Run) -> RunResult | None:
    """Return the stored result of ``run`` if it is current and its output files are intact."""
    result = run.directory.read_record(RunResult)
    if result is None or result.status == "failed" or get_replacement_reason(run):
        return None
    return None if find_corrupt_files(run.directory.path, result) else result


def get_replacement_reason(run: Run) -> str | None:
    """Return why the job's options rule out what is stored for ``run``, or None if they do not."""
    if not run.directory.path.exists():
        return None
    job = run.job
    info = run.directory.read_record(RunInfo)
    result = run.directory.read_record(RunResult)
    if job.options.force:
        # A forced run that was interrupted resumes. One that has ended is kept only by the
        # command that forced it, which sees it again after a requeue.
        force_id = info.force_id if info else None
        if not force_id or (result and not job.origin.is_same_command(force_id)):
            return "force=true"
    stored = info or result
    if job.options.other_code == "rerun" and stored and stored.code != job.code:
        return f"its code version is {stored.code}, but the current one is {job.code}"
    return None


def plan_start(run: Run) -> StartPlan:
    """Return how to start ``run``, given that ``find_reusable_result`` returned None.

    A finished run with corrupt outputs resumes from its final checkpoint, which rebuilds them
    without a training step.
    """
    directory = run.directory
    if reason := get_replacement_reason(run):
        return StartPlan(archives_directory=True, reason=reason)
    result = directory.read_record(RunResult)
    has_ended = result is not None and result.status != "failed"
    if result and has_ended:
        reason = f"corrupt or missing: {', '.join(find_corrupt_files(directory.path, result))}"
    if directory.checkpoint_path.exists():
        try:
            checkpoint = Checkpoint.load(directory.checkpoint_path)
            return StartPlan(directory.read_record(RunInfo), checkpoint, reason=reason)
        except CorruptRecordError as error:
            reason = f"checkpoint.pt is corrupt: {error}"
    return StartPlan(archives_directory=has_ended, reason=reason)
