"""Locate the first table in a text: its separator, decimal mark, column names and data rows."""

import csv
import re
from collections import Counter
from itertools import islice
from typing import NamedTuple

import numpy as np

from nstorm.data.returns.cells import is_compact_date, is_date, is_value, parse_number
from nstorm.errors import InputError

_SEPARATOR_WEIGHTS = {",": 1, ";": 1, "\t": 1, "|": 1, " ": 0.75}  # spaces also occur inside cells
_SAMPLE_LINES = 100
_MAX_METADATA_ROWS = 5
"""Up to this many rows of numbers above the header are metadata, not a table."""
_DIGIT = re.compile(r"\d")
_ADJACENT_NUMBERS = re.compile(r"\d[.,]\d+\W+\d+[.,]\d|\d(\W+\d+){8}")
"""Two decimal numbers in a row, or more whole numbers than a timestamp has."""
_DECIMAL_MARK = re.compile(r"(?:\b0|\d(?!.\d{3}\b))([.,])\d+\D*$")
"""The last point or comma of a number, unless it can be a thousands separator."""
_HEADER_LABELS = ("ticker|symbol", "date|datum|time|day|week|month|year|period", "^$")
"""Patterns for the first cell of the header row that holds the asset names, best first."""


class Layout(NamedTuple):
    """The data rows of a table, with what is needed to parse them."""

    separator: str
    decimal: str
    names: list[str]
    """One for each column; "" for an unnamed column."""
    rows: list[str]
    line_numbers: np.ndarray


def find_layout(text: str, notes: list[str]) -> Layout:
    """Return the first table in ``text``, and append to ``notes`` what was skipped.

    Raises:
        InputError: There is no table, a row is too wide, or the end of the table is ambiguous.
    """
    lines = _split_records(text)
    sample = list(islice(filter(str.strip, lines), _SAMPLE_LINES))
    separator = max(_SEPARATOR_WEIGHTS, key=lambda option: _score_separator(sample, option))
    preamble, indices = _find_rows(lines, separator, notes)
    rows = [lines[index].rstrip(f"{separator} ") for index in indices]
    sample_rows = [_split(lines[index], separator) for index in indices[:_SAMPLE_LINES]]
    width = Counter(map(len, sample_rows)).most_common()[0][0]
    header_width = len(preamble[max(preamble)]) if preamble and separator != " " else 0
    if header_width > width and any(row.count(separator) + 1 == header_width for row in rows):
        width = header_width  # most rows omit their empty last cells
    for index, row in zip(indices, rows, strict=True):
        if row.count(separator) >= width < (count := len(_split_raw(row, separator))):
            raise InputError(
                f"line {index + 1} has {count} cells, and most have {width}; a cell that contains "
                f"{separator!r} must be quoted"
            )
    names = _choose_names(preamble, sample_rows, width, is_prose_split=separator == " ")
    _check_not_transposed(names, sample_rows[0])
    sample_cells = [cell for cells in sample_rows for cell in cells[:20] if not is_date(cell)]
    marks = Counter(match[1] for cell in sample_cells if (match := _DECIMAL_MARK.search(cell)))
    decimal = "," if marks[","] > marks["."] else "."
    return Layout(separator, decimal, names, rows, np.array(indices) + 1)


def _split_records(text: str) -> list[str]:
    """Split ``text`` into lines. A record with a quoted line break moves to its first line."""
    lines = text.splitlines()
    unbalanced = [index for index, line in enumerate(lines) if '"' in line and line.count('"') % 2]
    for first, last in zip(unbalanced[::2], unbalanced[1::2], strict=False):
        lines[first : last + 1] = [" ".join(lines[first : last + 1])] + [""] * (last - first)
    return lines


def _split_raw(line: str, separator: str) -> list[str]:
    if '"' not in line:
        return line.split(separator.strip(" ") or None)
    line = " ".join(line.split()) if separator == " " else line
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except csv.Error as error:
        raise InputError(f"it is not a table ({error})") from None


def _split(line: str, separator: str) -> list[str]:
    return [cell.strip().strip("\ufeff\u200b") for cell in _split_raw(line, separator)]


def _score_separator(sample: list[str], separator: str) -> float:
    rows = [_split(line[:500], separator) for line in sample]
    return _SEPARATOR_WEIGHTS[separator] * sum(
        is_value(cell) for cells in rows if _is_data_row(cells) for cell in cells if cell
    )


def _is_data_row(cells: list[str]) -> bool:
    """Return whether ``cells`` has a date and digits, two decimal numbers, or mostly values."""
    with_digits = [cell for cell in cells if _DIGIT.search(cell) and not is_date(cell)]
    if cells and is_date(cells[0]):
        return bool(with_digits)
    numbers = list(filter(is_value, with_digits))
    if sum(not cell.isdigit() for cell in numbers) > 1:
        return True
    filled = [cell for cell in cells if cell]
    return bool(numbers) and 2 * sum(map(is_value, filled)) > len(filled)


def _is_numeric_header(cells: list[str], next_cells: list[str], *, has_header: bool) -> bool:
    """Return whether a leading row of numbers holds names, as in ``Date,7203,6758``."""
    if is_date(cells[0]) or is_compact_date(cells[0]):
        return False
    if not is_value(cells[0]) and not _DIGIT.search(cells[0]) and _is_row_label(next_cells[0]):
        return True
    pairs = [
        (cell, value, parse_number(below) or 0.0)
        for cell, below in zip(cells, next_cells, strict=False)
        if _DIGIT.search(cell) and (value := parse_number(cell)) is not None
    ]
    are_codes = all(
        (cell.isdecimal() and (len(cell) > 2 or not has_header))
        or (value >= 1000 and value.is_integer())
        for cell, value, _ in pairs
    )
    # Whole numbers are data if the next row is whole too, or has about the same values.
    return (
        are_codes
        and _has_distinct_names(cells)
        and not all(below < 2 * value < 4 * below for _, value, below in pairs)
        and not all(below and below.is_integer() for _, _, below in pairs)
    )


def _find_rows(
    lines: list[str], separator: str, notes: list[str]
) -> tuple[dict[int, list[str]], list[int]]:
    """Return the cells of the lines above the first table, by index, and its rows' indices."""
    preamble: dict[int, list[str]] = {}
    pending: dict[int, list[str]] = {}  # the text lines since the last data row
    header_lines: set[str] = set()
    skipped: list[int] = []
    rows: list[int] = []
    labels: list[str] = []  # the first cells of the rows, filled when they are needed
    for index, line in enumerate(lines):
        is_repeat = line in header_lines
        if len(rows) > 1 and not pending and not is_repeat and _ADJACENT_NUMBERS.search(line):
            rows.append(index)  # the common case, which needs no splitting
            continue
        if not any(cells := _split(line, separator)):
            continue
        previous = _split(lines[rows[-1]], separator) if rows else []
        # A damaged row stays a row, so that an error names it.
        is_damaged = len(cells) == len(previous) and any(is_value(cell) for cell in cells if cell)
        if is_repeat or not (_is_data_row(cells) or (is_damaged and len(rows) > 1)):
            pending[index] = cells
            continue
        has_header = _has_header(preamble, cells)
        is_leading = not rows
        if len(rows) == 1 and _is_numeric_header(previous, cells, has_header=has_header):
            pending = {rows[0]: previous} | pending
            is_leading = True
        elif rows and _has_header(pending, cells):
            is_metadata = _is_row_label(cells[0]) and not _is_row_label(previous[0])
            is_leading = len(rows) <= _MAX_METADATA_ROWS and (is_metadata or not has_header)
            repeats_header = lines[max(pending)] in header_lines
            if not is_leading and not (repeats_header and len(pending) == 1):
                labels += [_split(lines[row], separator)[0] for row in rows[len(labels) :]]
                if _restarts_dates(cells[0], labels):
                    notes.append(f"read only the first table (lines {rows[0] + 1}-{rows[-1] + 1})")
                    break
                if not (repeats_header and _is_row_label(cells[0])):
                    raise InputError(
                        f"line {max(pending) + 1} is either a remark or the header of a second "
                        "table; delete the remark or the second table"
                    )
        if is_leading:
            preamble |= pending
            header_lines |= {lines[key] for key in pending}
            skipped += [row for row in rows if row not in pending]
            rows.clear()
            labels.clear()
        else:
            skipped += pending
        pending = {}
        rows.append(index)
    if not rows:
        raise InputError("it has no rows of numbers")
    if skipped:
        notes.append(f"skipped {len(skipped)} line(s), starting at line {min(skipped) + 1}")
    return preamble, rows


def _has_header(lines: dict[int, list[str]], row: list[str]) -> bool:
    """Return whether one of ``lines`` has a distinct name for each cell of ``row``, but one."""
    return any(
        _has_distinct_names(cells) and sum(map(bool, cells)) >= sum(map(bool, row)) - 1
        for cells in _select_header_rows(lines, len(row))
    )


def _is_row_label(cell: str) -> bool:
    return is_date(cell) or cell.isdigit()


def _restarts_dates(label: str, earlier: list[str]) -> bool:
    """Return whether a row that starts with ``label`` cannot continue the dates ``earlier``."""
    return _is_row_label(earlier[0]) and (
        label in earlier or not _is_row_label(label) or abs(len(label) - len(earlier[-1])) > 1
    )


def _has_distinct_names(cells: list[str]) -> bool:
    names = [cell for cell in cells if cell]
    return len(set(names)) == len(names)


def _select_header_rows(lines: dict[int, list[str]], width: int) -> list[list[str]]:
    """Return the last block of adjacent lines that label most of ``width`` columns, top first."""
    block: list[list[str]] = []
    for index in reversed(lines):
        cells = lines[index][1:] if lines[index][0] == "#" else lines[index]
        fits = len(cells) >= width - 1 and not any(cells[width:])
        if fits and len(cells) == len((block or [cells])[0]) and any(cells[min(1, width - 1) :]):
            block.insert(0, cells)
        if block and index - 1 not in lines and any(map(_has_distinct_names, block)):
            break
    return block


def _choose_names(
    preamble: dict[int, list[str]], rows: list[list[str]], width: int, *, is_prose_split: bool
) -> list[str]:
    """Return the header row that identifies the columns, or all header rows joined."""
    block = _select_header_rows(preamble, width)
    if block and len(block[0]) < width:  # the date column is unnamed, or rows end in a separator
        is_last_used = any(cell for cells in rows for cell in cells[width - 1 :])
        block = [["", *cells] if is_last_used else [*cells, ""] for cells in block]
    used = [index for index in range(width) if any(any(row[index : index + 1]) for row in rows)]
    candidates = [
        cells
        for cells in (block[::-1] if is_prose_split else block)
        if _has_distinct_names(cells) and sum(not cells[index] for index in used[1:]) <= 1
    ]
    for label in (*_HEADER_LABELS, ""):
        for cells in candidates:
            if re.search(label, cells[used[0]], re.IGNORECASE):
                return cells[:width]
    return [" ".join(filter(None, (cells[index] for cells in block))) for index in range(width)]


def _check_not_transposed(names: list[str], first_row: list[str]) -> None:
    years = [int(name) for name in names if re.fullmatch(r"(19|20)\d\d", name)]
    is_calendar = sum(is_date(f"{name} 2000") for name in names) >= 12 or (
        len(years) >= max(3, len(names) - 2) and max(years) - min(years) < len(years)
    )
    if is_calendar or any(
        sum(is_date(cell) or is_compact_date(cell) for cell in cells) >= max(2, len(cells) - 1)
        for cells in (names, first_row)
    ):
        raise InputError(
            "its columns are dates; give it a row for each date and a column for each asset"
        )
