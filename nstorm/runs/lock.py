"""Make one process at a time the owner of a run."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from nstorm.runs.job import Run

_TIMEOUT_SECONDS = 0.05
"""Longer than ``is_run_locked`` holds a lock, so a status check makes no job skip a run."""


@contextmanager
def try_lock_run(run: Run) -> Iterator[bool]:
    """Hold the lock of ``run`` and yield True, or yield False if another process holds it.

    The kernel releases the lock when its process dies.
    """
    try:
        lock = FileLock(_get_lock_path(run)).acquire(timeout=_TIMEOUT_SECONDS)
    except Timeout:
        yield False
        return
    with lock:
        yield True


def is_run_locked(run: Run) -> bool:
    """Return whether another process holds the lock of ``run``. No file is created."""
    if not _get_lock_path(run).exists():
        return False
    try:
        with try_lock_run(run) as is_acquired:
            return not is_acquired
    except OSError:  # A lock cannot be tested without write access.
        return False


def _get_lock_path(run: Run) -> Path:
    return run.job.options.output_dir / ".locks" / run.directory.path.name
