"""Draw a figure with matplotlib, at the width of one or two columns of a paper."""

import io
import math
import textwrap
import warnings
from collections.abc import Callable
from itertools import count
from typing import Any

import matplotlib
import matplotlib.figure
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from nstorm.report.figure import Figure, Panel
from nstorm.report.names import (
    METHOD_NAMES,
    format_value,
    get_method_order,
    get_metric_name,
    join_nonempty,
)
from nstorm.storage.files import format_csv

COLUMN_WIDTH = 3.3
PAGE_WIDTH = 7.0
LOG_FLOOR = 1e-16
MAX_AXIS_LEVELS = 12
"""The most distinct values of a setting that are drawn as the ticks of a grid."""

# The first ten colours and markers belong to METHOD_NAMES, in that order.
_COLOURS = (
    *("#E69F00", "#009E73", "#0072B2", "#D55E00", "#444444", "#56B4E9", "#8C564B"),
    *("#CC79A7", "#6A3D9A", "#9A9A00", "#E7298A", "#1B2A6B", "#17BECF"),
)
_MARKERS = "so^DxvP<>*pXhd"
_LEGEND_MARGIN = 0.08
_TICK_STEPS = (1, 2, 5, 10)
_GUIDE_STYLE: dict[str, Any] = {"color": "0.45", "linestyle": "--", "linewidth": 0.7, "zorder": 1}
_RC_PARAMS: Any = {
    "font.size": 6.5,
    "axes.titlesize": 7.5,
    "axes.linewidth": 0.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "lines.linewidth": 0.85,
    "lines.markersize": 2.6,
    "lines.markeredgewidth": 0.6,
    "xtick.major.size": 2,
    "ytick.major.size": 2,
    "grid.color": "0.92",
    "grid.linewidth": 0.5,
    "legend.frameon": False,
    "legend.columnspacing": 1.2,
    "pdf.fonttype": 42,  # Publishers reject the default, Type 3.
}

type Styles = dict[str, dict[str, Any]]


def render_figure_files(figure: Figure) -> dict[str, bytes]:
    """Return the content of the figure's PNG, PDF and CSV files, by file name."""
    files = {f"{figure.name}.csv": _format_points(figure).encode(errors="replace")}
    # Warnings about glyphs that the font lacks would repeat for every label.
    with matplotlib.rc_context(_RC_PARAMS), warnings.catch_warnings(action="ignore"):
        canvas = draw_figure(figure)
        for extension in ("png", "pdf"):
            buffer = io.BytesIO()
            canvas.savefig(buffer, format=extension, dpi=250)
            files[f"{figure.name}.{extension}"] = buffer.getvalue()
            canvas.set_layout_engine("none")  # Reuse the layout for the second format.
    return files


def _format_points(figure: Figure) -> str:
    header = ["panel", "series", "x_name", "y_name", "x", "y", "y_min", "y_max", "z", "note"]
    rows = []
    for panel in figure.panels:
        for series in panel.series:
            z = np.full(len(series.x), None) if series.z is None else series.z
            columns = [series.x, series.y, *(series.band or [series.y] * 2), z]
            note = join_nonempty(panel.subtitle, series.qualifier)
            rows += [
                (panel.title, series.label, panel.x, panel.y, *point, note)
                for point in zip(*(column.tolist() for column in columns), strict=True)
            ]
    return format_csv(header, rows)


def draw_figure(figure: Figure) -> matplotlib.figure.Figure:
    """Draw the panels above one legend. ``figure`` must have at least one panel."""
    column_count = min(figure.column_count, len(figure.panels))
    row_count = math.ceil(len(figure.panels) / column_count)
    width = PAGE_WIDTH if figure.is_wide else COLUMN_WIDTH
    panel_width = width / column_count
    row_height = 2.2 if panel_width > 3 else 1.95 if figure.is_wide else 1.6
    canvas = matplotlib.figure.Figure((width, row_count * row_height), layout="constrained")
    styles = _assign_styles(figure)
    for index, panel in enumerate(figure.panels, start=1):
        axes = canvas.add_subplot(row_count, column_count, index)
        _set_titles(axes, panel, line_length=int(15 * panel_width))
        axes.xaxis.set_major_locator(MaxNLocator(6 if panel_width > 3 else 3, steps=_TICK_STEPS))
        axes.yaxis.set_major_locator(MaxNLocator(6, steps=_TICK_STEPS))
        if panel.series:
            _DRAW_FUNCTIONS[panel.kind](axes, panel, styles)
        else:
            _draw_placeholder(axes)
    _add_legend(canvas, figure, styles)
    return canvas


def _assign_styles(figure: Figure) -> Styles:
    """Give each label a colour and marker: its method's, if every method has only one label."""
    methods = {
        series.label: series.method
        for panel in figure.panels
        for series in panel.series
        if panel.kind != "heat_map"
    }
    is_one_per_method = len(set(methods.values())) == len(methods)
    method_indices = {method: index for index, method in enumerate(METHOD_NAMES)}
    free_indices = count(len(METHOD_NAMES) if is_one_per_method else 0)
    if is_one_per_method:
        methods = dict(sorted(methods.items(), key=lambda item: get_method_order(item[1])))
    styles = {}
    for label, method in methods.items():
        is_built_in = is_one_per_method and method in method_indices
        index = method_indices[method] if is_built_in else next(free_indices)
        styles[label] = {
            "color": _COLOURS[index % len(_COLOURS)],
            "marker": _MARKERS[index % len(_MARKERS)],
        }
    return styles


def _escape_mathtext(text: str) -> str:
    return text.replace("$", r"\$")


def _set_titles(axes: Axes, panel: Panel, line_length: int) -> None:
    subtitle_lines = textwrap.wrap(panel.subtitle, int(1.25 * line_length))
    title = _escape_mathtext(textwrap.fill(panel.title, line_length))
    axes.set_title(title or " ", y=1, pad=4 + 7 * max(1, len(subtitle_lines)))
    axes.annotate(
        _escape_mathtext("\n".join(subtitle_lines)),
        (0.5, 1),
        xycoords="axes fraction",
        xytext=(0, 2),
        textcoords="offset points",
        ha="center",
        va="bottom",
        fontsize=5.8,
        color="0.4",
    )
    axes.set_xlabel(_escape_mathtext(get_metric_name(panel.x)))
    axes.set_ylabel(_escape_mathtext(get_metric_name(panel.y)))


def _add_legend(canvas: matplotlib.figure.Figure, figure: Figure, styles: Styles) -> None:
    """Add a legend in as many columns as fit, and enlarge the canvas to hold it."""
    is_scatter = figure.panels[0].kind == "scatter"
    markerless: dict[str, Any] = {"marker": ""} if figure.panels[0].kind == "path" else {}
    handles = {
        _format_legend_entry(figure, label): Line2D(
            [], [], linestyle="" if is_scatter else "-", **(style | markerless)
        )
        for label, style in styles.items()
    }
    handles |= {p.guide.label: Line2D([], [], **_GUIDE_STYLE) for p in figure.panels if p.guide}
    if not handles:
        return
    labels = [_escape_mathtext(textwrap.fill(label, 64)) for label in handles]
    width, height = canvas.get_size_inches()
    column_counts = {math.ceil(len(labels) / row_count) for row_count in range(1, len(labels) + 1)}
    for column_count in sorted(column_counts, reverse=True):
        canvas.legends.clear()
        legend = canvas.legend(
            list(handles.values()), labels, loc="outside lower center", ncols=column_count
        )
        extent = legend.get_window_extent()
        legend_width = extent.width / canvas.dpi + _LEGEND_MARGIN
        if legend_width <= width:
            break
    canvas.set_size_inches(
        max(width, legend_width), height + extent.height / canvas.dpi + _LEGEND_MARGIN
    )


def _format_legend_entry(figure: Figure, label: str) -> str:
    """Append a label's qualifiers, each with its panel's title if they differ between panels."""
    qualifiers: dict[str, str] = {}
    for panel in figure.panels:
        for series in panel.series:
            if series.label == label:
                qualifiers.setdefault(panel.title, series.qualifier)
    if len(set(qualifiers.values())) == 1:
        text = next(iter(qualifiers.values()))
    else:
        text = "; ".join(f"{title}: {note}" for title, note in qualifiers.items() if note)
    return f"{label} ({text})" if text else label


def _draw_placeholder(axes: Axes) -> None:
    axes.set(xticks=[], yticks=[], xlabel="", ylabel="", facecolor="0.96")
    axes.spines[:].set_visible(False)
    axes.text(0.5, 0.5, "not run", ha="center", va="center", color="0.45", fontsize=8)


def _draw_curves(axes: Axes, panel: Panel, styles: Styles) -> None:
    is_log = panel.kind == "log"
    # An objective can be negative, whereas a gap is below zero only by rounding error.
    has_negative_mean = any((series.y < -1e-9).any() for series in panel.series)
    floor = LOG_FLOOR if is_log and not has_negative_mean else -np.inf
    for index, series in enumerate(panel.series):
        style = styles[series.label]
        mask = series.x > 0 if is_log else slice(None)
        x = series.x[mask]
        # Staggered markers show curves that coincide.
        stride = max(len(x) // 5, min(len(x), len(panel.series)), 1)
        marker_slice = (index * stride // len(panel.series), stride)
        axes.plot(x, series.y[mask].clip(min=floor), markevery=marker_slice, **style)
        if series.band:
            low, high = (edge[mask].clip(min=floor) for edge in series.band)
            axes.fill_between(x, low, high, color=style["color"], alpha=0.12, linewidth=0)
    if panel.guide:
        axes.plot(panel.guide.x, panel.guide.y, **_GUIDE_STYLE)
    axes.grid(axis="y")
    axes.set_axisbelow(True)
    if is_log:
        _set_log_scale(axes, "x", axes.dataLim.intervalx)
        low, high = axes.dataLim.intervaly
        # A guide is a power law, which is a straight line only on log-log axes.
        if panel.guide or _spans_decade(np.array([low, high])):
            _set_log_scale(axes, "y", axes.dataLim.intervaly)
            # The band of one seed that passes through the optimum must not compress the curves.
            lowest_mean = min(np.nanmin(series.y) for series in panel.series)
            axes.set_ylim(max(low / 2, lowest_mean / 10), 2 * high)


def _spans_decade(values: np.ndarray) -> bool:
    """Whether values are positive and span enough for a logarithmic scale."""
    return bool(0 < 10 * values.min() <= values.max() < np.inf)


def _set_log_scale(axes: Axes, name: str, values: np.ndarray) -> None:
    """Make the axis ``name`` logarithmic, with ticks between decades if ``values`` span few."""
    is_narrow = values.max() < 30 * values.min()
    axes.set(**{f"{name}scale": "log"})
    axis = axes.xaxis if name == "x" else axes.yaxis
    if is_narrow:
        axis.set_major_locator(LogLocator(subs=(1, 3) if name == "x" else (1, 2, 5)))
        axis.set_major_formatter("{x:g}")
    else:
        axis.set_major_locator(LogLocator(numticks=5 if name == "x" else 6))
    axis.set_minor_locator(NullLocator())


def _draw_paths(axes: Axes, panel: Panel, styles: Styles) -> None:
    for series in panel.series:
        colour = styles[series.label]["color"]
        axes.plot(series.x, series.y, color=colour, marker="o", markevery=[-1], linewidth=0.7)
    axes.plot(panel.series[0].x[0], panel.series[0].y[0], "k*", markersize=4)
    if panel.guide:
        axes.autoscale_view()
        axes.autoscale(enable=False)
        axes.axline(*zip(panel.guide.x, panel.guide.y, strict=True), **_GUIDE_STYLE)


def _draw_scatter(axes: Axes, panel: Panel, styles: Styles) -> None:
    for series in panel.series:
        axes.plot(series.x, series.y, linestyle="", **styles[series.label])


def _configure_setting_axis(
    axes: Axes, name: str, values: np.ndarray, *, as_grid: bool
) -> np.ndarray:
    """Configure the axis ``name`` for the values of a setting, and return their coordinates.

    Args:
        axes: The axes to configure.
        name: "x" or "y".
        values: An object array of numbers and strings.
        as_grid: Whether to space the distinct values evenly. Strings are always spaced evenly.
    """
    axis = axes.xaxis if name == "x" else axes.yaxis
    levels = sorted(set(values), key=lambda value: (isinstance(value, str), value))
    if as_grid or isinstance(levels[-1], str):
        labels = [_escape_mathtext(format_value(level)) for level in levels]
        is_crowded = name == "x" and len(labels) * max(map(len, labels)) > 24
        rotation: dict[str, Any] = {"rotation": 40, "ha": "right"} if is_crowded else {}
        axis.set_ticks(range(len(levels)), labels, **rotation)
        return np.array([levels.index(value) for value in values])
    if _spans_decade(values):
        _set_log_scale(axes, name, values)
    return values.astype(float)


def _draw_sweep(axes: Axes, panel: Panel, styles: Styles) -> None:
    values = np.concatenate([series.x for series in panel.series])
    positions = _configure_setting_axis(axes, "x", values, as_grid=False)
    offsets = np.cumsum([len(series.x) for series in panel.series])[:-1]
    select_best = np.max if panel.y.endswith("auc") else np.min
    for series, x in zip(panel.series, np.split(positions, offsets), strict=True):
        style = styles[series.label]
        axes.plot(x, series.y, linestyle="", **style)
        levels = np.unique(x)
        if len(levels) <= MAX_AXIS_LEVELS:
            best_values = [select_best(series.y[x == level]) for level in levels]
            axes.plot(levels, best_values, color=style["color"])
    means = np.concatenate([series.y for series in panel.series])
    if _spans_decade(means):
        _set_log_scale(axes, "y", means)


def _draw_heat_map(axes: Axes, panel: Panel, styles: Styles) -> None:
    """Draw a grid of cells, or coloured points if the settings were not on a small grid."""
    (series,) = panel.series
    assert series.z is not None
    is_grid = max(len(set(series.x)), len(set(series.y))) <= MAX_AXIS_LEVELS
    x = _configure_setting_axis(axes, "x", series.x, as_grid=is_grid)
    y = _configure_setting_axis(axes, "y", series.y, as_grid=is_grid)
    colours: dict[str, Any] = {
        "norm": LogNorm() if _spans_decade(series.z) else Normalize(),
        "cmap": "viridis" if panel.z.endswith("auc") else "viridis_r",
    }
    image: Any
    if is_grid:
        grid = np.full((y.max() + 1, x.max() + 1), np.nan)
        grid[y, x] = series.z
        image = axes.imshow(grid, origin="lower", aspect="auto", **colours)
    else:
        image = axes.scatter(x, y, c=series.z, s=10, linewidths=0, **colours)
    axes.figure.colorbar(image, ax=axes, label=_escape_mathtext(get_metric_name(panel.z)))


_DRAW_FUNCTIONS: dict[str, Callable[[Axes, Panel, Styles], None]] = {
    "linear": _draw_curves,
    "log": _draw_curves,
    "path": _draw_paths,
    "scatter": _draw_scatter,
    "sweep": _draw_sweep,
    "heat_map": _draw_heat_map,
}
