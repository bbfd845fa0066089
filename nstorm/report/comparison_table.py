"""The table with one row for each configuration that ran on a task and dataset."""

import math
from typing import Any

import numpy as np

from nstorm.report.groups import Group, describe_differences, split_by_problem
from nstorm.report.names import get_metric_name, join_nonempty
from nstorm.report.options import ReportOptions
from nstorm.report.statistics import (
    Estimate,
    compute_bootstrap_auc,
    compute_cost_to_gap,
    compute_moments,
    compute_seed_difference,
    fit_slope,
    get_initial_gap,
)
from nstorm.report.table import Cell, Table, align_rows, find_best_groups, format_moments

_CLASSIFIER_METRICS = (
    *("val_auc", "test_auc", "last_test_auc", "best_test_auc"),
    *("average_precision", "recall_at_fpr"),
)
_OTHER_METRICS = ("objective", "gap", "grad_norm")


class _Row:
    """The cells of a row by column title, and the same values for the CSV file by key."""

    def __init__(self) -> None:
        self.cells: dict[str, Cell] = {}
        self.record: dict[str, Any] = {}

    def add_cell(self, title: str, text: str, /, **fields: Any) -> None:
        self.cells[title] = Cell(text)
        self.record |= fields

    def add_number(self, title: str, key: str, value: float | None, format_spec: str) -> None:
        if value is not None:
            self.add_cell(title, format(value, format_spec), **{key: value})

    def add_estimate(
        self, title: str, key: str, estimate: Estimate | None, format_spec: str
    ) -> None:
        if estimate is not None:
            text = "{} ({} to {})".format(*(format(value, format_spec) for value in estimate))
            keys = (key, f"{key}_low", f"{key}_high")
            self.add_cell(title, text, **dict(zip(keys, estimate, strict=True)))


def sort_rows(groups: list[Group]) -> list[Group]:
    """Return the groups in the order of the table's rows: by problem, then best first."""
    return [g for same in split_by_problem(groups) for g in sorted(same, key=lambda g: g.rank)]


def build_comparison_table(
    name: str, title: str, groups: list[Group], options: ReportOptions, *, is_search: bool
) -> Table:
    """Tabulate groups of one task and dataset.

    Args:
        name: The stem of the table's files.
        title: The table's title.
        groups: At least one group.
        options: The baseline method and the target gap.
        is_search: Whether to show the selection metric only, and no metric of the test set.
    """
    first = groups[0]
    groups = sort_rows(groups)
    format_spec = ".4f" if first.is_classifier else ".3g"
    metrics = _CLASSIFIER_METRICS if first.is_classifier else _OTHER_METRICS
    metric_keys = dict.fromkeys([*(() if is_search else metrics), first.selection_metric])
    differences = describe_differences(groups)
    has_sparse_evaluation = any(group.evaluation_note for group in groups)
    rows: list[_Row] = []
    for same_problem in split_by_problem(groups):
        candidates = [group for group in same_problem if not group.diverged_count] or same_problem
        best_groups = find_best_groups(candidates, first.selection_metric, format_spec)
        for group in same_problem:
            row = _Row()
            rows.append(row)
            row.add_cell("Row", str(len(rows)))
            _add_configuration(row, group, differences[group])
            if has_sparse_evaluation:
                interval = group.evaluation_note.removeprefix("evaluated ")
                row.add_cell("Evaluated", interval or "every epoch")
            for key in metric_keys:
                if len(values := group.get_values(key)):
                    moments = dict(zip((key, f"{key}_std"), compute_moments(values), strict=True))
                    text = format_moments(values, format_spec)
                    row.add_cell(get_metric_name(key), text, **moments)
            if group in best_groups:
                for column in ("Method", get_metric_name(first.selection_metric)):
                    row.cells[column] = row.cells[column]._replace(is_bold=True)
            if group.runs and not is_search:
                _add_differences(row, group, same_problem, options.baseline)
                _add_convergence(row, group, options.target_gap)
            if group.runs:
                _add_cost(row, group)
    header, cells = align_rows([row.cells for row in rows])
    note = _format_note(first, header, options, is_search=is_search)
    return Table(name, title, note, header, cells, [row.record for row in rows])


def _add_configuration(row: _Row, group: Group, settings: str) -> None:
    row.add_cell("Method", group.method_name, method=group.method)
    row.add_cell("Settings", settings, settings=settings)
    diverged = f"{group.diverged_count} diverged" if group.diverged_count else ""
    text = join_nonempty(str(len(group.runs)), diverged)
    row.add_cell("Seeds", text, seeds=len(group.runs), diverged=group.diverged_count)
    row.record["evaluations"] = group.settings.get("trainer.evaluations")


def _add_differences(
    row: _Row, group: Group, ranked_groups: list[Group], baseline_method: str | None
) -> None:
    def find_best_group(method: str | None) -> Group | None:
        return next((g for g in ranked_groups if g.runs and method in (None, g.method)), None)

    if group.is_classifier:
        if estimate := compute_bootstrap_auc(group):
            text = f"{estimate.low:.3f} to {estimate.high:.3f}"
            row.add_cell(
                "95% interval", text, test_auc_low=estimate.low, test_auc_high=estimate.high
            )
        cross_entropy = find_best_group("ce")
        if cross_entropy not in (None, group):
            estimate = compute_bootstrap_auc(group, cross_entropy)
            row.add_estimate("Minus CE, paired", "minus_ce", estimate, "+.3f")
    baseline = find_best_group(baseline_method)
    if baseline is not None and baseline is not group:
        row.add_estimate(
            "Minus baseline, over seeds",
            "minus_baseline",
            compute_seed_difference(group, baseline, group.result.headline),
            "+.3f" if group.is_classifier else "+.2g",
        )


def _add_convergence(row: _Row, group: Group, target_gap: float | None) -> None:
    row.add_number("Slope", "slope", fit_slope(group), ".2f")
    initial_gap = get_initial_gap(group)
    final_gaps = group.get_values("gap")
    if initial_gap is None or not len(final_gaps):
        return
    row.add_number("Gap closed", "gap_closed", float(1 - final_gaps.mean() / initial_gap), ".2%")
    target_gap = target_gap or 10.0 ** round(math.log10(initial_gap / 100))
    row.add_number("Target gap", "target_gap", target_gap, "g")
    for column in ("samples", "queries"):
        cost = compute_cost_to_gap(group, column, target_gap)
        text = "not reached" if cost is None else f"{cost:,.0f}"
        row.add_cell(f"{get_metric_name(column)} to target", text, **{f"{column}_to_target": cost})


def _add_cost(row: _Row, group: Group) -> None:
    if group.is_classifier:
        row.add_number("Passes", "passes", group.result.passes, ",")
    else:
        row.add_number("Queries", "queries", group.result.queries, ",")
    seconds = float(np.mean([run.result.train_seconds for run in group.runs]))
    row.add_number("Seconds", "train_seconds", seconds, ".1f")


def _format_note(
    group: Group, header: list[str], options: ReportOptions, *, is_search: bool
) -> str:
    baseline = "best row"
    if options.baseline is not None:
        baseline += f" of {group.names.get(options.baseline, options.baseline)}"
    column_notes = {
        "Best test AUC": "The best test AUC of any epoch selects on the test set.",
        "95% interval": "The 95% interval and the difference from CE are bootstrapped over the "
        "test images (over subjects, where the data has them), not over seeds.",
        "Minus baseline, over seeds": f"The baseline is the {baseline} on the same problem. The "
        f"difference from it ({get_metric_name(group.result.headline)}) is paired by seed, with a "
        "95% t interval.",
        "Slope": "The slope is that of the mean gradient norm against the step, on log-log axes.",
        "Target gap": "The cost to the target is at the first evaluation where the mean gap is at "
        "most the target gap.",
    }
    return join_nonempty(
        "Mean ± standard deviation over the seeds. The rows of each problem are sorted by the "
        f"{get_metric_name(group.selection_metric)} column, and the best ones are bold.",
        "This is a search, so no test metric is shown."
        if is_search and group.is_classifier
        else "",
        *(note for column, note in column_notes.items() if column in header),
        separator=" ",
    )
