"""A figure as plain data, and the panels that plot the curves of groups."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from nstorm.report.groups import Group, restrict_to_shared_seeds
from nstorm.report.names import format_count, join_nonempty
from nstorm.report.statistics import SLOPE_FIT_START, fit_slope

BANDS_NOTE = "Lines are means over the seeds, and bands span the seeds."
RATE_NOTE = (
    f"Slopes are least-squares fits on log-log axes after the first {SLOPE_FIT_START:.0%} of the "
    "steps. The dashed line has the slope of the paper's bound for NSTORM, at an arbitrary height."
)
_THEOREM_SLOPE = -1 / 3


@dataclass(frozen=True)
class Series:
    """One line or set of points.

    Attributes:
        label: The legend entry. Series with one label have one style in all panels.
        method: The method whose colour to use, or "" for the next colour of the palette.
        x: Shape (points,).
        y: Shape (points,).
        band: The minimum and maximum of ``y`` over the seeds.
        qualifier: Text for the legend that applies to this panel only, such as "3 seeds".
        z: The colour value of each point of a heat map.
    """

    label: str
    method: str
    x: np.ndarray
    y: np.ndarray
    band: tuple[np.ndarray, np.ndarray] | None = None
    qualifier: str = ""
    z: np.ndarray | None = None


@dataclass(frozen=True)
class Panel:
    """One pair of axes. A panel without series is drawn as "not run".

    Attributes:
        title: The text above the axes.
        x: The name of the horizontal quantity.
        y: The name of the vertical quantity.
        series: The data.
        kind: How the series are drawn.
        subtitle: The qualifiers that all series share.
        guide: A reference line through two points.
        z: The name of the quantity that a heat map colours.
    """

    title: str
    x: str
    y: str
    series: list[Series] = field(default_factory=list)
    kind: Literal["linear", "log", "path", "scatter", "sweep", "heat_map"] = "linear"
    subtitle: str = ""
    guide: Series | None = None
    z: str = ""


@dataclass(frozen=True)
class Figure:
    """A figure of results. A figure without panels is listed as not run.

    Attributes:
        name: The stem of its files.
        title: The caption's title.
        note: How to read it.
        panels: The panels, row by row.
        column_count: The most panels in a row.
        allows_page_width: Whether several panels span the page, and not one of its two columns.
    """

    name: str
    title: str
    note: str
    panels: list[Panel]
    column_count: int = 2
    allows_page_width: bool = False

    @property
    def is_wide(self) -> bool:
        """Whether the figure spans both columns of a page."""
        return self.allows_page_width and len(self.panels) > 1


def build_curve_panel(title: str, labels: Mapping[Group, str], x: str, y: str) -> Panel:
    """Plot the column ``y`` against ``x`` for each group that has both, under its label.

    The number of seeds and the evaluation interval go into the subtitle if all series share them,
    and into the legend otherwise.
    """
    curves = {group: data for group in labels if (data := group.get_curves(x, y)) is not None}
    seed_notes = {group: format_count(data.shape[1], "seed") for group, data in curves.items()}
    evaluation_notes = {group: group.evaluation_note for group in curves}
    shared_notes = []
    varying_notes = []
    for notes in (seed_notes, evaluation_notes):
        if len(set(notes.values())) == 1:
            shared_notes.append(next(iter(notes.values())))
        else:
            varying_notes.append(notes)
    series = [
        Series(
            labels[group],
            group.method,
            x_values.mean(axis=0),
            y_values.mean(axis=0),
            band=(y_values.min(axis=0), y_values.max(axis=0)),
            qualifier=join_nonempty(*(notes[group] for notes in varying_notes)),
        )
        for group, (x_values, y_values) in curves.items()
    ]
    kind: Literal["linear", "log"] = "linear" if y.endswith("auc") else "log"
    return Panel(title, x, y, series, kind, subtitle=join_nonempty(*shared_notes))


def build_method_panel(title: str, groups: list[Group], x: str, y: str) -> Panel:
    """Plot one group per method, on the seeds that the groups share."""
    labels = {group: group.method_name for group in restrict_to_shared_seeds(groups)}
    return build_curve_panel(title, labels, x, y)


def build_rate_panel(title: str, groups: list[Group]) -> Panel:
    """Plot the running mean of the gradient norm, with fitted slopes and the theorem's slope."""
    groups = restrict_to_shared_seeds(groups)
    slopes = {group.method: fit_slope(group) for group in groups}
    panel = build_method_panel(title, groups, "step", "mean_grad_norm")
    series = [
        replace(line, qualifier=join_nonempty(line.qualifier, f"slope {slopes[line.method]:.2f}"))
        for line in panel.series
        if slopes[line.method] is not None
    ]
    if not series:
        return replace(panel, series=[])
    steps = series[0].x[-1] * np.array([SLOPE_FIT_START, 1])
    height = 1.25 * max(np.interp(steps[0], line.x, line.y) for line in series)
    guide = Series("Theorem (slope -1/3)", "", steps, height * (steps / steps[0]) ** _THEOREM_SLOPE)
    return replace(panel, series=series, guide=guide)
