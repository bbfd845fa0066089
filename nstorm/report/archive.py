"""Finished runs packed into a few tables, the format of ``outputs/reference``.

An archive has one sub-directory per task, with these files:

- ``runs.jsonl``: one line per run. It holds the run's ``result.json`` with ``metrics`` and
  ``settings`` flattened into dotted keys, and the keys ``run`` and ``experiments``.
- ``metrics.csv.gz``, ``bootstrap.csv.gz`` and ``solution.csv.gz``: the CSV files of that name from
  all runs, concatenated, with the run's name in the first column.
"""

import gzip
import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
import pandas as pd

from nstorm.errors import InputError
from nstorm.storage.files import write_atomic

INDEX_FILE = "runs.jsonl"
TABLE_NAMES = ("metrics", "bootstrap", "solution")
_FLATTENED_KEYS = ("metrics", "settings")

type Columns = dict[str, np.ndarray]


@dataclass(frozen=True)
class StoredRun:
    """The part of a run that an archive stores, before validation.

    Attributes:
        name: The name of the run directory.
        result: The content of ``result.json``.
        experiments: The labels of the experiments that the run belongs to.
        tables: The columns of each table in ``TABLE_NAMES`` that the run has.
    """

    name: str
    result: dict[str, Any]
    experiments: frozenset[str]
    tables: dict[str, Columns]


def read_task_archive(directory: Path) -> list[StoredRun]:
    """Read the runs in one task's sub-directory of an archive.

    Raises:
        InputError: If a file in ``directory`` cannot be parsed.
    """
    try:
        tables = {name: _read_table(directory / f"{name}.csv.gz") for name in TABLE_NAMES}
        lines = (directory / INDEX_FILE).read_bytes().splitlines()
        return [_unflatten_row(json.loads(line), tables) for line in lines]
    except (OSError, EOFError, ValueError, KeyError, AttributeError) as error:
        raise InputError(f"the archive {directory} is corrupt: {error}") from None


def read_archive(archive_directory: Path) -> list[StoredRun]:
    """Read the runs of all tasks. An absent directory is an empty archive.

    Raises:
        InputError: If a file in ``archive_directory`` cannot be parsed.
    """
    indexes = sorted(archive_directory.glob(f"*/{INDEX_FILE}"))
    return [run for index in indexes for run in read_task_archive(index.parent)]


def write_archive(archive_directory: Path, runs: Iterable[StoredRun]) -> None:
    """Replace the content of an archive with ``runs``. Of runs with one name, the last is kept.

    Equal runs give equal bytes, so the files of an unchanged task do not change.
    """
    runs_by_directory: dict[Path, list[StoredRun]] = {
        index.parent: [] for index in archive_directory.glob(f"*/{INDEX_FILE}")
    }
    for _, run in sorted({run.name: run for run in runs}.items()):
        directory_name = quote(run.result["task"], safe="").replace(".", "%2E")
        runs_by_directory.setdefault(archive_directory / directory_name, []).append(run)
    for directory, task_runs in runs_by_directory.items():
        for name in TABLE_NAMES:
            _write_or_delete(directory / f"{name}.csv.gz", _format_table(name, task_runs))
        index = "".join(f"{json.dumps(_flatten_run(run))}\n" for run in task_runs)
        _write_or_delete(directory / INDEX_FILE, index.encode())


def drop_empty_columns(columns: Columns) -> Columns:
    """Return the columns that have at least one value other than NaN."""
    return {key: column for key, column in columns.items() if not np.isnan(column).all()}


def _write_or_delete(path: Path, content: bytes) -> None:
    if content:
        write_atomic(path, content)
    else:
        path.unlink(missing_ok=True)


def _flatten_run(run: StoredRun) -> dict[str, Any]:
    row: dict[str, Any] = {"run": run.name, "experiments": sorted(run.experiments)}
    for key, value in run.result.items():
        if key in _FLATTENED_KEYS and value:
            row |= {f"{key}.{name}": item for name, item in value.items()}
        else:
            row[key] = value
    return row


def _unflatten_row(row: dict[str, Any], tables: dict[str, dict[str, Columns]]) -> StoredRun:
    name = row.pop("run")
    experiments = frozenset(row.pop("experiments"))
    result: dict[str, Any] = {}
    for key, value in row.items():
        section, _, item_name = key.partition(".")
        if section in _FLATTENED_KEYS and item_name:
            result.setdefault(section, {})[item_name] = value
        else:
            result[key] = value
    run_tables = {key: table[name] for key, table in tables.items() if name in table}
    return StoredRun(name, result, experiments, run_tables)


def _format_table(table_name: str, runs: list[StoredRun]) -> bytes:
    frames = {
        run.name: pd.DataFrame(run.tables[table_name]) for run in runs if table_name in run.tables
    }
    if not frames:
        return b""
    # convert_dtypes() writes counts such as the step as integers.
    frame = pd.concat(frames, names=["run", None]).droplevel(1).convert_dtypes()
    return gzip.compress(frame.to_csv(lineterminator="\n").encode(), mtime=0)


def _read_table(path: Path) -> dict[str, Columns]:
    """Return each run's columns, without those that only other runs have."""
    if not path.exists():
        return {}
    frame = pd.read_csv(path, dtype={"run": str})
    columns = {key: frame[key].to_numpy(dtype=float) for key in frame.columns.drop("run")}
    return {
        str(name): drop_empty_columns({key: column[rows] for key, column in columns.items()})
        for name, rows in frame.groupby("run").indices.items()
    }
