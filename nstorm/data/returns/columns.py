"""Decide from their values which columns of a table are assets, and in which units."""

from typing import Literal

import numpy as np

from nstorm.errors import InputError

Units = Literal["auto", "percent", "fraction"]

_QUOTE_FIELDS = {"open", "high", "low", "close", "adj close"}
_SELECT = "list the assets in dataset.columns"


def select_return_columns(
    columns: dict[str, np.ndarray], notes: list[str], *, check_levels: bool
) -> list[str]:
    """Return the names of the columns that can hold returns.

    Args:
        columns: The non-missing values of each numeric column in date order, by name.
        notes: Receives the columns that cannot: calendar fields, row indices and counts.
        check_levels: Whether to apply ``check_are_returns`` to the other columns.

    Raises:
        InputError: A column could hold returns, but is unlikely to.
    """
    integers = [name for name, values in columns.items() if len(values) and _are_integers(values)]
    large = [name for name, values in columns.items() if len(values) and values.min() >= 1000]
    excluded = dict.fromkeys(integers + large)
    selected = {name: values for name, values in columns.items() if name not in excluded}
    if excluded and not selected:
        raise InputError(
            "it holds only whole numbers or values over 999. For prices set dataset.prices=true, "
            f"and for whole percentages {_SELECT}. Convert basis points, and quote decimal commas "
            "in a comma-separated file"
        )
    if check_levels:
        check_are_returns(selected)
    for name in integers:
        if name not in large and (columns[name].min() < 0 or np.ptp(columns[name]) == 0):
            raise InputError(
                f"column {name} holds whole numbers, which can be returns or a code, flag or "
                f"count; {_SELECT}"
            )
    if excluded:
        notes.append(f"left out the calendar, index or count column(s) {', '.join(excluded)}")
    return list(selected)


def check_are_returns(columns: dict[str, np.ndarray]) -> None:
    """Raise InputError if a column, given as its values in date order, looks like a price level.

    A risk-free rate also stays positive and changes slowly. It is told from a price by being small
    beside the other columns.
    """
    levels = [name for name, values in columns.items() if _is_level(values)]
    sizes = [_compute_rms(values) for name, values in columns.items() if name not in levels]
    rate_limit = np.median(sizes) / 8 if sizes else 0
    for name in levels:
        if _compute_rms(columns[name]) >= rate_limit or np.median(columns[name]) >= 0.5:
            raise InputError(
                f"column {name} looks like prices or another level, not returns. Set "
                f"dataset.prices=true to convert a table of prices, {_SELECT} to leave columns "
                "out, or set dataset.prices=false if these are returns"
            )


def check_are_prices(columns: dict[str, np.ndarray]) -> None:
    """Raise InputError unless each of ``columns``, in date order, can be one asset's price."""
    if len(fields := [name for name in columns if name.lower() in _QUOTE_FIELDS]) > 2:
        raise InputError(f"the columns {', '.join(fields)} are quotes of one asset; {_SELECT}")
    for name, values in columns.items():
        if len(values) > 1 and _are_integers(values):
            steps = np.diff(values)
            is_counter = len(values) > 10 and np.isin(np.abs(steps), (0, 1)).mean() > 0.75
            if is_counter or not steps.any() or np.median(np.abs(steps)) > 0.1 * np.median(values):
                raise InputError(
                    f"column {name} can be a price or a calendar field, index or volume; {_SELECT}"
                )


def infer_units(values: np.ndarray, rows_per_year: float | None) -> tuple[Units, bool]:
    """Return the likelier units of returns with shape (rows, assets), and whether they are certain.

    The evidence is the annual volatility and mean that the values would have as fractions. Without
    ``rows_per_year``, the units are certain only if they are the same for annual and daily rows.
    """
    if values.min() < -1:
        return "percent", True
    rms = _compute_rms(values)
    slowest, fastest = (rows_per_year, rows_per_year) if rows_per_year else (1, 252)
    if rms * slowest**0.5 > 2:
        return "percent", True
    # Percentages are often rounded to 2 or 3 decimals, which is too coarse for fractions.
    is_coarse = np.abs(values - values.round(3)).max() < 1e-12
    daily_means = values.mean(1)
    least_mean = daily_means.mean() - 3 * daily_means.std() / len(values) ** 0.5
    if rms * fastest**0.5 <= (0.3 if is_coarse else 0.75) and least_mean * fastest < 0.5:
        return "fraction", True
    limit = 1 / rows_per_year**0.5 if rows_per_year else 0.15
    return ("fraction" if rms < limit else "percent"), False


def check_same_units(values: np.ndarray, names: list[str]) -> None:
    """Raise InputError if a column of ``values`` looks like fractions among percentages."""
    sizes = np.sqrt(np.einsum("ij,ij->j", values, values) / len(values))
    typical = np.quantile(sizes, 0.9, method="higher")
    for index in np.flatnonzero(40 * sizes < typical):
        if (values[:, index] < 0).mean() > 0.3:
            raise InputError(
                f"column {names[index]} is {typical / sizes[index]:.0f} times smaller than the "
                "others, so it can be in fractions while they are in percent. Convert it, or set "
                "dataset.units if all columns have the same units"
            )


def _are_integers(values: np.ndarray) -> bool:
    return bool((values == values.round()).all())


def _compute_rms(values: np.ndarray) -> float:
    return float(np.linalg.norm(values)) / max(1, values.size) ** 0.5


def _is_level(values: np.ndarray) -> bool:
    """Return whether ``values`` is too rarely negative or too persistent to be returns."""
    if len(values) < 2:
        return False
    mean = values.mean()
    is_steady = mean > 3 * values.std() and (len(values) >= 5 or mean > 10)
    if values.min() >= 0 and (len(values) >= 24 or is_steady):
        return True
    # The mean squared step is 2·(1 − autocorrelation) times the variance.
    return len(values) >= 24 and _compute_rms(np.diff(values)) ** 2 < 0.3 * values.var()
