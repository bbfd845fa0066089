"""Find and validate the runs under a directory, in run directories and in archives."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pandas as pd

from nstorm.report.archive import (
    INDEX_FILE,
    TABLE_NAMES,
    Columns,
    StoredRun,
    drop_empty_columns,
    read_task_archive,
)
from nstorm.storage.integrity import find_corrupt_files
from nstorm.storage.records import RunResult
from nstorm.storage.run_directory import RunDirectory

_SCORES_FILE = "test_scores.csv"


@dataclass(frozen=True)
class Run:
    """A finished or diverged run.

    Attributes:
        stored: The run's name, experiments and tables.
        result: The validated content of ``result.json``.
        scores_path: The run's ``test_scores.csv``, if that exists and is intact.
    """

    stored: StoredRun
    result: RunResult
    scores_path: Path | None = None

    @property
    def curves(self) -> Columns:
        """The columns of ``metrics.csv``. A diverged run has none."""
        return self.stored.tables.get("metrics", {})


def load_runs(root: Path) -> tuple[list[Run], list[str]]:
    """Load every run under ``root``, except in hidden directories and those named ``reference``.

    Returns:
        The valid runs, and one message for each run that was skipped.

    Raises:
        InputError: If an archive is corrupt.
    """
    runs = []
    skipped = []
    for path, load in _find_runs(root):
        try:
            runs.append(_validate_run(load()))
        except (OSError, ValueError) as error:
            skipped.append(f"{path.name if path == root else path.relative_to(root)}: {error}")
    return runs, skipped


def _find_runs(root: Path) -> Iterator[tuple[Path, partial[Run]]]:
    for parent, directories, files in os.walk(root):
        path = Path(parent)
        if INDEX_FILE in files:
            for stored in read_task_archive(path):
                yield path / stored.name, partial(_load_archived_run, stored)
        elif {"result.json", "run.json", "metrics.csv"} & set(files):
            directories.clear()
            yield path, partial(_load_run_directory, path)
        directories[:] = sorted(
            name for name in directories if not name.startswith(".") and name != "reference"
        )


def _load_archived_run(stored: StoredRun) -> Run:
    return Run(stored, RunResult.parse(stored.result))


def _load_run_directory(path: Path) -> Run:
    directory = RunDirectory(path)
    result = directory.read_record(RunResult)
    if result is None:
        exists = (path / "result.json").exists()
        raise ValueError("result.json is corrupt" if exists else "running or interrupted")
    tables = {}
    scores_path = None
    if result.status == "finished":
        corrupt_files = _find_corrupt_tables(path, result)
        for name in TABLE_NAMES:
            table_path = path / f"{name}.csv"
            if not table_path.exists():
                continue
            if table_path.name in corrupt_files:
                raise ValueError(f"{table_path.name} is corrupt")
            frame = pd.read_csv(table_path)
            # A solution with named entries, such as portfolio weights, is not used in a report.
            if frame.dtypes.map(pd.api.types.is_numeric_dtype).all():
                columns = {key: frame[key].to_numpy(dtype=float) for key in frame.columns}
                tables[name] = drop_empty_columns(columns)
        if (path / _SCORES_FILE).exists() and _SCORES_FILE not in corrupt_files:
            scores_path = path / _SCORES_FILE
    experiments = frozenset(directory.list_experiments())
    stored = StoredRun(path.resolve().name, result.to_dict(), experiments, tables)
    return Run(stored, result, scores_path)


def _find_corrupt_tables(path: Path, result: RunResult) -> list[str]:
    """Verify the run's files, without hashing a model that the report never reads."""
    if result.checksums is not None:
        checksums = {key: value for key, value in result.checksums.items() if key.endswith(".csv")}
        result = result.model_copy(update={"checksums": checksums})
    return find_corrupt_files(path, result)


def _validate_run(run: Run) -> Run:
    if run.result.status == "failed":
        raise ValueError("failed")
    if run.result.status == "finished" and not {"step", run.result.headline} <= run.curves.keys():
        raise ValueError(f"metrics.csv is missing, or has no column {run.result.headline}")
    return run
