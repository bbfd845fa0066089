"""Find the date column of a table, and derive the row order and the sampling frequency."""

import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nstorm.data.returns.cells import is_compact_date, is_date
from nstorm.errors import InputError

_FORMATS = ["%Y %m %d", "%Y %m", "%m %Y", "%y %m %d", "%Y %b %d", "%Y %b", "%Y w%j"] + [
    f"{start} {year}"
    for start in ("%d %m", "%m %d", "%d %b", "%b %d", "%d %B", "%B %d", "%b", "%B")
    for year in ("%Y", "%y")
]
_EXCEL_SERIALS = (15_000, 80_000)  # 1941 to 2119


class Timeline(NamedTuple):
    """The chronology of a table's rows."""

    order: np.ndarray
    """Row indices, oldest first."""
    rows_per_year: float | None


def rank_date_column(cells: pd.Series, values: np.ndarray) -> float:
    """Return how likely a column is to order the rows: 0 if it cannot, and highest for dates.

    Args:
        cells: The column as pandas parsed it.
        values: Its numbers, with NaN for every other cell.
    """
    if not pd.api.types.is_numeric_dtype(cells):
        sample = [str(cell).strip() for cell in cells.dropna().iloc[:100]]
        if 2 * sum(map(is_date, sample)) > len(sample):
            return np.inf
    numbers = values[~np.isnan(values)]
    if len(numbers) < 2 or 2 * len(numbers) <= len(values) or numbers.min() < 0:
        return 0
    is_integer = (numbers == numbers.round()).all()
    steps = np.diff(numbers)
    is_monotonic = steps.min() >= 0 or steps.max() <= 0
    if is_integer and all(is_compact_date(f"{number:.0f}") for number in numbers[:100]):
        return 1e30 + numbers.max()
    if (is_integer and is_monotonic and steps.all()) or (is_monotonic and _are_years(numbers)):
        return numbers.max()
    return 0


def _are_years(numbers: np.ndarray) -> bool:
    return 1800 <= numbers.min() < numbers.max() <= 2200


def build_timeline(cells: pd.Series, values: np.ndarray, line_numbers: np.ndarray) -> Timeline:
    """Order the rows by a column for which ``rank_date_column`` is positive.

    Rows after the last date, such as totals, are not in the order.

    Raises:
        InputError: A date is invalid or repeated, or the order depends on the date format.
    """
    is_numeric = 2 * np.isnan(values).sum() < len(values)
    labels = pd.Series(values) if is_numeric else cells.astype(str).str.strip()
    count = len(labels)
    while np.isnan(values[count - 1]) if is_numeric else not is_date(str(labels[count - 1])):
        count -= 1
    labels = labels[:count]
    readings = [labels.to_numpy()] if is_numeric else _parse_dates(labels)
    for row in np.flatnonzero(pd.isna(readings[0]))[:1]:
        cell = "" if pd.isna(cells[row]) else cells[row]
        raise InputError(f"line {line_numbers[row]}: {cell!r} is not a date")
    for reading in readings:
        if (reading[1:] >= reading[:-1]).all():
            order = np.arange(count)
            break
        if (reading[1:] <= reading[:-1]).all():
            order = np.arange(count)[::-1]
            break
    else:
        order = reading.argsort(kind="stable")
        if (order != readings[0].argsort(kind="stable")).any():
            raise InputError(
                f"the rows are not in date order, and dates such as {labels[0]} can be day-first "
                "or month-first; sort the rows, or write the dates as YYYY-MM-DD"
            )
    has_repeats = (reading[order[1:]] == reading[order[:-1]]).any()
    if has_repeats and not (is_numeric and _are_years(reading)):
        for row in np.flatnonzero(labels.duplicated())[:1]:
            raise InputError(
                f"lines {line_numbers[(labels == labels[row]).argmax()]} and {line_numbers[row]} "
                f"have the same date, {cells[row]}; give it one row for each date and a column for "
                "each asset"
            )
    # 01/01/2020, 01/02/2020, ... is in order as days and as months, so its frequency is unknown.
    spans = {_measure_years(other[order[0]], other[order[-1]]) for other in readings}
    years = spans.pop() if len(spans) == 1 else 0
    return Timeline(order, (count - 1) / years if years else None)


def _parse_dates(labels: pd.Series) -> list[np.ndarray]:
    """Return the dates under each format that fits all labels, or else under the best format."""
    iso = pd.to_datetime(labels, format="ISO8601", errors="coerce", utc=True).dt.tz_localize(None)
    readings = [iso]
    if iso.hasnans:
        days = labels.fillna("").map(_normalize_date)
        sample = days[iso.isna()].to_numpy()[:10]
        readings += [
            pd.to_datetime(days, format=form, errors="coerce").fillna(iso)
            for form in _FORMATS
            if pd.to_datetime(sample, format=form, errors="coerce").notna().any()
        ]
    complete = [reading for reading in readings if not reading.hasnans]
    return [reading.to_numpy() for reading in complete or [max(readings, key=pd.Series.count)]]


def _normalize_date(label: str) -> str:
    """Remove the weekday, the time and ordinal suffixes, and separate the fields by spaces."""
    text = re.sub(r"^[a-z]+, (?=.*[a-z])|(?<=\d)(st|nd|rd|th)|[t ,]+\d+:.*", "", label.lower())
    text = re.sub(r"q([1-4])", lambda quarter: f" {3 * int(quarter[1])} ", text)
    text = re.sub(r"(?<=\d)m(?=\d)|(?<=\d)(?=[a-z])|(?<=[a-z]{3})(?=\d)", " ", text)
    return " ".join(re.split(r"[-/., 年月日]+", text.replace("sept ", "sep "))).strip()


def _measure_years(first: Any, last: Any) -> float:
    """Return the years between two dates or date-like numbers, or 0 for a plain row index."""
    if isinstance(first, np.datetime64):
        return float((last - first) / np.timedelta64(1, "D")) / 365.25
    bounds = np.array([first, last])
    if is_compact_date(f"{first:.0f}"):
        months = bounds if bounds[0] < 1e6 else bounds // 100 + bounds % 100 / 31
        return float(np.ptp(months // 100 + months % 100 / 12))
    if _EXCEL_SERIALS[0] < bounds[0] < bounds[1] < _EXCEL_SERIALS[1]:
        return float(np.ptp(bounds)) / 365.25
    return float(np.ptp(bounds)) if _are_years(bounds) else 0
