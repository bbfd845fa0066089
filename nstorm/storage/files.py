"""Atomic file writes, and CSV text that is safe to open in a spreadsheet."""

import csv
import io
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def open_atomic(path: Path) -> Iterator[BinaryIO]:
    """Open a temporary file that replaces ``path`` once it is complete and synced to disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial_path = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial_path.open("wb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        partial_path.replace(path)
    finally:
        partial_path.unlink(missing_ok=True)


def write_atomic(path: Path, content: str | bytes) -> None:
    """Replace ``path`` atomically. Text is encoded as UTF-8, with surrogate escapes restored."""
    if isinstance(content, str):
        content = content.encode(errors="surrogateescape")
    with open_atomic(path) as stream:
        stream.write(content)


def remove_partial_files(directory: Path, name: str = "*") -> None:
    """Delete the temporary files of killed writers, for the targets that match the glob ``name``.

    The caller must hold the lock on those targets.
    """
    for partial_path in directory.glob(f".{name}.*.partial"):
        partial_path.unlink()


def looks_like_formula(text: str) -> bool:
    """Return whether a spreadsheet would evaluate a cell that contains ``text``."""
    return text.startswith(("=", "+", "-", "@", "\t", "\r"))


def format_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Return a CSV table with floats at full precision, and formulas escaped by an apostrophe."""
    buffer = io.StringIO()
    csv.writer(buffer).writerows(
        [f"'{cell}" if isinstance(cell, str) and looks_like_formula(cell) else cell for cell in row]
        for row in (header, *rows)
    )
    return buffer.getvalue()
