"""Read a table of returns or prices into an array of percent returns."""

import io
import warnings
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from nstorm.data.returns import columns as column_rules
from nstorm.data.returns.cells import parse_number
from nstorm.data.returns.columns import Units
from nstorm.data.returns.dates import Timeline, build_timeline, rank_date_column
from nstorm.data.returns.layout import Layout, find_layout
from nstorm.data.returns.source import read_text
from nstorm.errors import InputError

MIN_COMPLETE_SHARE = 0.25
_MISSING_CODES = (-99.99, -999, -999.99, -9999, -99999)
_FRACTION_MISSING_CODE = -0.9999
_MAX_PERCENT = 1e4
_BLOCK_COLUMNS = 16
"""The columns that are transposed together, so that the copy stays in the CPU cache."""


class ParsedReturns(NamedTuple):
    """The result of ``read_returns``."""

    percent: np.ndarray
    """Shape (rows, assets), oldest row first, with no missing values."""
    assets: tuple[str, ...]
    note: str
    """How the file was interpreted."""
    has_certain_units: bool


class _Column(NamedTuple):
    name: str
    cells: pd.Series
    values: np.ndarray
    """NaN where the cell is missing or text."""
    is_text: np.ndarray
    has_percent_sign: np.ndarray


def read_returns(
    path: Path,
    units: Units = "auto",
    *,
    columns: tuple[str, ...] | None = None,
    prices: bool | None = None,
    sheet: str | None = None,
) -> ParsedReturns:
    """Read the first table of a text file, zip archive or workbook.

    The arguments are the settings of ``nstorm.data.returns.datasets.Table``.

    Raises:
        InputError: The file is unreadable or ambiguous. The message names the line or the column.
    """
    notes: list[str] = []
    try:
        table, line_numbers = _parse_table(find_layout(read_text(path, sheet), notes))
        timeline = _pop_date_column(table, line_numbers, columns or (), prices, notes)
        assets = _select_assets(table, timeline.order, columns, prices, notes)
        percent, is_certain = _compute_percent(assets, timeline, line_numbers, units, prices, notes)
    except InputError as error:
        raise InputError(f"cannot read returns from {path}: {error}") from None
    note = "; ".join([f"{path.name}: {len(percent)} rows of {len(assets)} assets", *notes])
    return ParsedReturns(percent, tuple(column.name for column in assets), note, is_certain)


def _parse_table(layout: Layout) -> tuple[list[_Column], np.ndarray]:
    """Return the columns, and the line number of each row."""
    try:
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            frame = pd.read_csv(
                io.BytesIO("\n".join(layout.rows).encode()),
                sep=r"\s+" if layout.separator == " " else layout.separator,
                decimal=layout.decimal,
                names=range(len(layout.names)),
                skipinitialspace=True,
            )
    except (pd.errors.ParserError, OverflowError) as error:
        raise InputError(f"it is not a table, or a quote is not closed ({error})") from None
    if len(frame) != len(layout.rows):
        raise InputError("a quote is not closed")
    table = [
        _parse_column(name, frame[index], layout.decimal) for index, name in enumerate(layout.names)
    ]
    return table, layout.line_numbers


def _parse_column(name: str, cells: pd.Series, decimal: str) -> _Column:
    if cells.dtype.kind in "iuf":
        values = cells.to_numpy(float)
        return _Column(name, cells, values, np.isinf(values), np.zeros(len(cells), bool))
    if rank_date_column(cells, np.empty(0)):
        values = np.full(len(cells), np.nan)
        return _Column(name, cells, values, np.ones(len(cells), bool), np.zeros(len(cells), bool))
    codes, uniques = pd.factorize(cells)
    texts = [*uniques.tolist(), ""]  # missing cells have the code -1
    numbers = [cell if type(cell) is float else parse_number(str(cell), decimal) for cell in texts]
    is_text = np.array([number is None for number in numbers])
    has_percent_sign = np.array(["%" in str(cell) or "％" in str(cell) for cell in texts])
    values = np.array(numbers, float)
    return _Column(name, cells, values[codes], is_text[codes], has_percent_sign[codes])


def _pop_date_column(
    table: list[_Column],
    line_numbers: np.ndarray,
    selected: tuple[str, ...],
    prices: bool | None,
    notes: list[str],
) -> Timeline:
    """Remove the date column and any unnamed row index from ``table``, and return the timeline."""
    ranks = [
        # A price can also be a monotonic or date-like number, so only the first column counts.
        rank_date_column(column.cells, np.empty(0) if prices and index else column.values)
        for index, column in enumerate(table)
    ]
    best = int(np.argmax(ranks))
    if not ranks[best] or (table[best].name in selected and ranks[best] < np.inf):
        notes.append("found no date column, so the first row is taken as the oldest")
        return Timeline(np.arange(len(line_numbers)), None)
    column = table[best]
    pairs = zip(table, ranks, strict=True)
    table[:] = [other for other, rank in pairs if other is not column and (other.name or not rank)]
    timeline = build_timeline(column.cells, column.values, line_numbers)
    if len(undated := line_numbers[len(timeline.order) :]):
        notes.append(f"left out {len(undated)} undated row(s) from line {undated[0]}")
    return timeline


def _collect_values(assets: list[_Column], order: np.ndarray) -> dict[str, np.ndarray]:
    """Return each column's non-missing values, oldest first."""
    ordered = ((column.name, column.values[order]) for column in assets)
    return {name: values[~_find_missing(values)] for name, values in ordered}


def _find_missing(values: np.ndarray) -> np.ndarray:
    is_missing = ~np.isfinite(values)
    if (is_low := values <= max(_MISSING_CODES)).any():
        is_missing[is_low] |= np.isin(values[is_low], _MISSING_CODES)
    return is_missing


def _select_assets(
    table: list[_Column],
    order: np.ndarray,
    selected: tuple[str, ...] | None,
    prices: bool | None,
    notes: list[str],
) -> list[_Column]:
    """Return the asset columns, each with a unique name."""
    numeric = []
    for column in table:
        number_count = np.isfinite(column.values[: len(order)]).sum()
        text_count = column.cells[column.is_text].nunique() if column.is_text.any() else 0
        if number_count >= max(1, text_count) or column.name in (selected or ()):
            numeric.append(column)
        elif (column.name or text_count) and not selected:
            notes.append(f"left out column {column.name!r}, which holds no numbers")
    assets = _assign_default_names(numeric)
    by_name = {column.name: column for column in assets}
    if missing := [name for name in selected or () if name not in by_name]:
        available = ", ".join(column.name for column in assets[:30])
        raise InputError(f"dataset.columns: {missing[0]!r} is not among the columns {available}")
    counts = Counter(column.name for column in assets)
    if repeated := [name for name in selected or counts if counts[name] > 1]:
        raise InputError(f"two columns are named {repeated[0]!r}")
    if selected is None and prices:
        column_rules.check_are_prices(_collect_values(assets, order))
    elif selected is None:
        values = _collect_values(assets, order)
        names = set(column_rules.select_return_columns(values, notes, check_levels=prices is None))
        pairs = zip(numeric, assets, strict=True)
        assets = _assign_default_names([column for column, named in pairs if named.name in names])
    else:
        assets = [by_name[name] for name in dict.fromkeys(selected)]
        if prices is None:
            column_rules.check_are_returns(_collect_values(assets, order))
    if not assets:
        raise InputError("it has no column of returns")
    return assets


def _assign_default_names(table: list[_Column]) -> list[_Column]:
    return [
        column._replace(name=column.name or f"asset_{index + 1}")
        for index, column in enumerate(table)
    ]


def _compute_percent(
    assets: list[_Column],
    timeline: Timeline,
    line_numbers: np.ndarray,
    units: Units,
    prices: bool | None,
    notes: list[str],
) -> tuple[np.ndarray, bool]:
    """Return the complete rows as percent returns, and whether their units are certain."""

    def reject_cells(is_invalid: np.ndarray, rows: np.ndarray, reason: str) -> None:
        if is_invalid.any():
            position, index = np.argwhere(is_invalid)[0]
            cell = str(assets[index].cells[rows[position]])
            line = line_numbers[rows[position]]
            raise InputError(f"line {line}: {cell!r} under {assets[index].name} is not {reason}")

    order = timeline.order
    reject_cells(np.array([column.is_text[order] for column in assets]).T, order, "a number")
    names = [column.name for column in assets]
    values = np.empty((len(order), len(assets)))
    for start in range(0, len(assets), _BLOCK_COLUMNS):
        block = [column.values[order] for column in assets[start : start + _BLOCK_COLUMNS]]
        values[:, start : start + _BLOCK_COLUMNS] = np.transpose(block)
    is_complete = _find_complete_rows(values, names, units, notes)
    rows = order[is_complete]
    if len(rows) < 2 + bool(prices):
        raise InputError("it needs at least two rows of returns")
    values = values if is_complete.all() else values[is_complete]
    is_certain = True
    if prices:
        reject_cells(values <= 0, rows, "a positive price; list the assets in dataset.columns")
        values = 100 * (values[1:] / values[:-1] - 1)
        rows = rows[1:]
        notes.append("converted prices to returns")
    else:
        has_sign = np.array([column.has_percent_sign[rows] for column in assets]).T
        if units == "auto" and has_sign.any():
            reject_cells(
                ~has_sign & (values != 0),
                rows,
                "marked with % as other cells are; set dataset.units to percent or fraction",
            )
        elif units == "auto":
            column_rules.check_same_units(values, names)
            units, is_certain = column_rules.infer_units(values, timeline.rows_per_year)
            basis = "read" if is_certain else "the units are ambiguous, and were read"
            notes.append(f"{basis} as {units} (dataset.units overrides that)")
        if units == "fraction":
            np.multiply(values, 100, out=values, where=~has_sign)
    reject_cells((values < -100) | (values > _MAX_PERCENT), rows, "a possible return")
    # Rounding makes 0.0123 and 1.23 the same number, and adding 0.0 removes negative zeros.
    return np.add(values.round(10, out=values), 0.0, out=values), is_certain


def _find_complete_rows(
    values: np.ndarray, names: list[str], units: Units, notes: list[str]
) -> np.ndarray:
    """Return a mask of the rows of ``values``, shape (rows, assets), with no missing value."""
    is_missing = _find_missing(values)
    if units != "percent" and not ((values < -1) & ~is_missing).any():
        is_missing |= values == _FRACTION_MISSING_CODE
    is_complete = ~is_missing.any(1)
    if (count := is_complete.sum()) < len(values):
        missing_counts = is_missing.sum(0)
        name = names[missing_counts.argmax()]
        cause = f"{missing_counts.max()} of {len(values)} are missing under {name}"
        if count < max(2, MIN_COMPLETE_SHARE * len(values)):
            raise InputError(
                f"only {count} rows are complete: {cause}. Leave it out of dataset.columns"
            )
        notes.append(f"dropped {len(values) - count} rows with missing values ({cause})")
    return is_complete
