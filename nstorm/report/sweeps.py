"""Plots of the selection metric against the settings that a sweep varied."""

from collections.abc import Iterator
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np

from nstorm.report.figure import Figure, Panel, Series
from nstorm.report.groups import Group, find_varying_keys, format_settings, group_by
from nstorm.report.names import FileNamer, format_value, get_method_order, join_nonempty

# These identify the code and inputs of a run, or only affect its logging.
_IGNORED_KEYS = ("code", "dataset.checksum", "model.checksum", "trainer.evaluations")
_MIN_HEAT_MAP_SIZE = 3
_NOTE = (
    "A point is the mean over the finished seeds of one configuration. Where a setting has few "
    "values, a line joins the best point at each."
)
_HEAT_MAP_NOTE = (
    "The mean over the finished seeds of each configuration; yellow is best. A blank cell was not "
    "run or diverged."
)


def build_sweep_figures(groups: list[Group], namer: FileNamer) -> Iterator[Figure]:
    """Yield the figures of each sweep in which a method ran with more than one configuration.

    A sweep is the runs of one task and dataset that have the same experiment label, or none. It
    gets a panel for each varied setting, and a heat map for each method that varied two together.
    """
    members = [
        ((label, group.task, group.dataset), group)
        for group in groups
        for label in group.experiments or [""]
        if len(group.get_values(group.selection_metric))
    ]
    for (label, task, dataset), pairs in sorted(group_by(members, lambda pair: pair[0]).items()):
        sweep = sorted((group for _, group in pairs), key=lambda g: get_method_order(g.method))
        panels, heat_maps = _build_panels(sweep)
        subject = join_nonempty(sweep[0].task_name, sweep[0].dataset_name)
        title = join_nonempty(label, subject, separator=": ")
        intervals = sorted({group.evaluation_note for group in sweep} - {""})
        caveat = f" It includes runs that were {' or '.join(intervals)}." if intervals else ""
        if panels:
            name = namer.create_stem("sweep", label, task, dataset)
            yield Figure(
                name, title, _NOTE + caveat, panels, column_count=4, allows_page_width=True
            )
        if heat_maps:
            name = namer.create_stem("heat_map", label, task, dataset)
            yield Figure(name, title, _HEAT_MAP_NOTE + caveat, heat_maps, allows_page_width=True)


def _build_panels(groups: list[Group]) -> tuple[list[Panel], list[Panel]]:
    metric = groups[0].selection_metric
    series_by_key: dict[str, list[Series]] = {}
    heat_maps = []
    for method, same in group_by(groups, lambda group: group.method).items():
        name = same[0].method_name
        same.sort(key=lambda group: group.rank, reverse=True)  # The best is drawn last, on top.
        for key in _find_swept_keys(same):
            series = Series(name, method, _get_axis_values(same, key), _compute_means(same))
            series_by_key.setdefault(key, []).append(series)
        if heat_map := _build_heat_map(same):
            heat_maps.append(heat_map)
    panels = [Panel("", key, metric, series, "sweep") for key, series in series_by_key.items()]
    return panels, heat_maps


def _build_heat_map(groups: list[Group]) -> Panel | None:
    """Plot the largest subset of one method's groups that differ in exactly two settings.

    Of equally large subsets, the one with the best group is plotted.
    """
    keys = _find_swept_keys(groups)
    subsets = []
    for pair in combinations(keys, 2):
        fixed_keys = [key for key in keys if key not in pair]
        describe = partial(_describe_settings, keys=fixed_keys)
        for description, subset in group_by(groups, describe).items():
            if len(subset) >= _MIN_HEAT_MAP_SIZE and len(_find_swept_keys(subset)) == 2:
                subsets.append((subset, pair, description))
    if not subsets:
        return None
    subset, (x_key, y_key), description = min(
        subsets, key=lambda item: (-len(item[0]), min(group.rank for group in item[0]))
    )
    first = subset[0]
    x, y = (_get_axis_values(subset, key) for key in (x_key, y_key))
    series = Series(first.method_name, first.method, x, y, z=_compute_means(subset))
    return Panel(
        first.method_name,
        x_key,
        y_key,
        [series],
        "heat_map",
        subtitle=description,
        z=first.selection_metric,
    )


def _describe_settings(group: Group, keys: list[str]) -> str:
    return format_settings(group.settings, keys, "method.")


def _find_swept_keys(groups: list[Group]) -> list[str]:
    keys = find_varying_keys([group.settings for group in groups])
    if len({group.problem_key for group in groups}) == len(groups):
        # With one configuration for each problem, method settings were tuned and not swept.
        keys = [key for key in keys if not key.startswith("method.")]
    return [key for key in keys if key not in _IGNORED_KEYS]


def _compute_means(groups: list[Group]) -> np.ndarray:
    return np.array([group.get_values(group.selection_metric).mean() for group in groups])


def _get_axis_values(groups: list[Group], key: str) -> np.ndarray:
    return np.array([_get_axis_value(group, key) for group in groups], dtype=object)


def _get_axis_value(group: Group, key: str) -> Any:
    """Return a numeric setting as it is, and any other as text."""
    value = group.settings.get(key, "default")
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    return value if is_number else format_value(value)
