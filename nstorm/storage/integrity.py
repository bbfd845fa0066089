"""Detect output files that were truncated, changed or deleted after their run ended."""

import csv
import hashlib
import io
import zipfile
from pathlib import Path

from nstorm.storage.records import RunResult

_FORMAT_1_BOOTSTRAP_ROWS = 1000


def compute_file_checksum(path: Path) -> str | None:
    """Return the SHA-256 of the file at ``path``, or None if there is no such file."""
    try:
        with path.open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()
    except FileNotFoundError:
        return None


def is_intact_archive(path: Path) -> bool:
    """Return whether ``path`` is a zip file, as ``torch.save`` writes, with valid CRCs."""
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.testzip() is None
    except (FileNotFoundError, EOFError, ValueError, NotImplementedError, zipfile.BadZipFile):
        return False


def find_corrupt_files(directory: Path, result: RunResult) -> list[str]:
    """Return the names of the output files in ``directory`` that do not match ``result``.

    ``checkpoint.pt`` and the logs are not outputs, and may be deleted once a run has ended.
    """
    if result.checksums is None:
        return _find_corrupt_format_1_files(directory, result)
    return [
        name
        for name, checksum in result.checksums.items()
        if compute_file_checksum(directory / name) != checksum
    ]


def _find_corrupt_format_1_files(directory: Path, result: RunResult) -> list[str]:
    """Check the structure of each file, since format 1 has no checksums."""
    metric_rows = _read_complete_rows(directory / "metrics.csv")
    is_intact = {"metrics.csv": bool(metric_rows) and metric_rows[-1][:1] == [str(result.steps)]}
    splits = getattr(result, "splits", None)
    if result.status == "finished" and result.task == "auc" and splits:
        is_intact["model.pt"] = is_intact_archive(directory / "model.pt")
        for name, row_count in (
            ("bootstrap.csv", _FORMAT_1_BOOTSTRAP_ROWS),
            ("test_scores.csv", splits["test"]["images"]),
        ):
            is_intact[name] = len(_read_complete_rows(directory / name)) == row_count
    elif (directory / "solution.csv").exists():
        is_intact["solution.csv"] = bool(_read_complete_rows(directory / "solution.csv"))
    return [name for name in is_intact if not is_intact[name]]


def _read_complete_rows(path: Path) -> list[list[str]]:
    """Return the data rows of a CSV file, or none if it is missing or ends inside a line."""
    try:
        text = path.read_text(encoding="utf-8", errors="surrogateescape")
        return list(csv.reader(io.StringIO(text)))[1:] if text.endswith("\n") else []
    except (FileNotFoundError, csv.Error):
        return []
