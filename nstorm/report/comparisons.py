"""A table and figures for everything that ran, so that users' own runs need no report code."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from nstorm.metrics import Ranking
from nstorm.report.comparison_table import build_comparison_table, sort_rows
from nstorm.report.figure import (
    BANDS_NOTE,
    RATE_NOTE,
    Figure,
    Panel,
    Series,
    build_curve_panel,
    build_method_panel,
    build_rate_panel,
)
from nstorm.report.groups import (
    SEARCH_SUFFIX,
    Group,
    describe_differences,
    describe_problems,
    group_by,
    select_best_per_method,
    select_experiment,
    split_by_problem,
)
from nstorm.report.names import FileNamer, get_method_order, join_nonempty
from nstorm.report.options import ReportOptions
from nstorm.report.table import Table

MAX_CURVES = 10
MAX_PROBLEMS = 8
_MAX_SETTINGS_LENGTH = 40
_OPERATING_CURVE_POINTS = 200
_ERROR_COLUMNS = ("u_error", "v_error", "w_error", "y_error")

type Comparison = tuple[Table, list[Figure]]


def build_comparisons(
    groups: list[Group], options: ReportOptions, namer: FileNamer
) -> Iterator[Comparison]:
    """Yield a table and its figures for each task, dataset and budget, without the searches."""
    groups = [group for group in groups if not group.is_search_only]
    partitions = group_by(groups, lambda group: (group.task, group.data_key, group.budget))
    for _, same in sorted(partitions.items()):
        first = same[0]
        unit, count = first.budget
        name = namer.create_stem(first.task, first.result.data_label, f"{count:g}", f"{unit}s")
        title = join_nonempty(first.task_name, first.data_name, first.budget_name)
        table = build_comparison_table(name, title, same, options, is_search=False)
        yield table, _build_figures(table, same, namer)


def build_search_tables(
    groups: list[Group], options: ReportOptions, namer: FileNamer
) -> Iterator[Table]:
    """Yield a table of the selection metric for each search, task and dataset."""
    labels = {label for group in groups for label in group.experiments}
    for label in sorted(label for label in labels if label.endswith(SEARCH_SUFFIX)):
        trials = select_experiment(groups, label)
        for _, same in sorted(group_by(trials, lambda group: (group.task, group.data_key)).items()):
            first = same[0]
            budget = first.budget_name if len({group.budget for group in same}) == 1 else ""
            name = namer.create_stem(label, first.task, first.result.data_label)
            title = f"{label}: {join_nonempty(first.task_name, first.data_name, budget)}"
            yield build_comparison_table(name, title, same, options, is_search=True)


def _build_figures(table: Table, groups: list[Group], namer: FileNamer) -> list[Figure]:
    row_numbers = {group: number for number, group in enumerate(sort_rows(groups), start=1)}
    descriptions = describe_problems(groups)
    problems = split_by_problem([group for group in row_numbers if group.runs])
    curve_panels = []
    error_panels = []
    rate_panels = []
    for same in problems[:MAX_PROBLEMS]:
        first = same[0]
        title = descriptions[first]
        labels = _label_curves(same, row_numbers)
        best_groups = select_best_per_method(same)
        curve_panels += [
            build_curve_panel(title, labels, x, first.result.headline)
            for x in (("epoch", "passes") if first.is_classifier else ("samples", "queries"))
        ]
        if first.is_classifier:
            curve_panels += _build_operating_panels(
                {group: labels[group] for group in best_groups if group in labels}
            )
        error_panels += [
            build_method_panel(title, best_groups, "samples", column) for column in _ERROR_COLUMNS
        ]
        rate_panels.append(build_rate_panel(title, best_groups))
    note = BANDS_NOTE
    if len(problems) > MAX_PROBLEMS:
        note += f" Only the first {MAX_PROBLEMS} problems are drawn."
    curves_note = note
    if any(len(same) > MAX_CURVES for same in problems):
        curves_note += f" Only {MAX_CURVES} rows are drawn: each method's best, then the next best."
    if any(panel.y == "Precision" and panel.series for panel in curve_panels):
        curves_note += " ROC and precision-recall curves are of each method's best row, first seed."
    best_note = f"{note} Each method is shown with its best settings."
    figures = []
    for suffix, subject, figure_note, panels in (
        ("curves", "curves", curves_note, curve_panels),
        ("errors", "estimator errors", best_note, error_panels),
        ("rate", "convergence rate", f"{best_note} {RATE_NOTE}", rate_panels),
    ):
        # A run that was evaluated once has no curve.
        panels = [panel for panel in panels if any(len(line.x) > 1 for line in panel.series)]
        if panels:
            name = namer.create_stem(table.name, suffix)
            title = f"{table.title}: {subject}"
            figures.append(
                Figure(name, title, figure_note, panels, column_count=4, allows_page_width=True)
            )
    return figures


def _label_curves(ranked_groups: list[Group], row_numbers: dict[Group, int]) -> dict[Group, str]:
    """Choose the groups to draw, and label them by settings or, if those are long, by row."""
    best_groups = select_best_per_method(ranked_groups)
    groups = sorted(ranked_groups, key=lambda group: group not in best_groups)[:MAX_CURVES]
    groups.sort(key=lambda group: get_method_order(group.method))
    if len(groups) == len(best_groups):
        return {group: group.method_name for group in groups}
    details = describe_differences(groups)
    is_ambiguous = len({(group.method, text) for group, text in details.items()}) < len(groups)
    if is_ambiguous or max(map(len, details.values())) > _MAX_SETTINGS_LENGTH:
        details = {group: f"row {row_numbers[group]}" for group in groups}
    return {group: join_nonempty(group.method_name, details[group]) for group in groups}


def _build_operating_panels(labels: dict[Group, str]) -> list[Panel]:
    """Return the ROC and precision-recall curves of the groups that have ``test_scores.csv``."""
    roc_series = []
    precision_series = []
    for group, label in labels.items():
        path = group.runs[0].scores_path
        if path is None:
            continue
        scores = pd.read_csv(path, usecols=["label", "score"], encoding_errors="replace")
        curves = np.array(Ranking(scores["score"], scores["label"]).compute_curves())
        indices = np.linspace(0, curves.shape[1] - 1, _OPERATING_CURVE_POINTS).astype(int)
        rate, recall, precision = curves[:, np.unique(indices)]
        roc_series.append(Series(label, group.method, np.r_[0, rate], np.r_[0, recall]))
        precision_series.append(Series(label, group.method, recall, precision))
    return [
        Panel("", "False-positive rate", "Recall", roc_series),
        Panel("", "Recall", "Precision", precision_series),
    ]
