"""The summary table, whose rows and columns the user chooses."""

from collections.abc import Mapping
from typing import Any

from nstorm.errors import InputError
from nstorm.report.groups import (
    Group,
    describe_problems,
    group_by,
    select_experiment,
)
from nstorm.report.names import format_value, get_method_order, get_metric_name, join_nonempty
from nstorm.report.options import SummaryOptions
from nstorm.report.table import (
    SEEDS_NOTE,
    Cell,
    CellFormatter,
    Table,
    create_record,
    find_best_groups,
)

_FIELD_TITLES = {
    "task": "Task",
    "dataset": "Data",
    "problem": "Problem",
    "budget": "Budget",
    "model": "Model",
    "method": "Method",
}

type Level = tuple[Any, str]
"""The sort key and display text of one value of a field."""


def build_summary_table(groups: list[Group], options: SummaryOptions, name: str) -> Table:
    """Tabulate the best group for each combination of ``options.rows`` and ``options.columns``.

    A cell never mixes methods, problems, models or budgets: any of those that would vary within a
    cell is added to the axis without the method.

    Args:
        groups: The groups to tabulate, at least one.
        options: The fields of each axis, the metric, and the experiment to select.
        name: The stem of the table's files.

    Raises:
        InputError: If ``options`` names a field, metric or experiment that no group has.
    """
    groups = _select_groups(groups, options)
    levels = _compute_levels(groups, [*options.rows, *options.columns])
    row_fields = list(options.rows)
    column_fields = list(options.columns)

    def get_levels(group: Group, fields: list[str]) -> tuple[Level, ...]:
        return tuple(levels[group][field] for field in fields)

    def split_into_cells() -> dict[tuple[tuple[Level, ...], ...], list[Group]]:
        return group_by(groups, lambda g: (get_levels(g, row_fields), get_levels(g, column_fields)))

    for field in _FIELD_TITLES:
        if any(len({levels[g][field] for g in same}) > 1 for same in split_into_cells().values()):
            (column_fields if "method" in row_fields else row_fields).append(field)
    cells = {
        key: min(same, key=lambda group: (bool(group.evaluation_note), group.rank))
        for key, same in split_into_cells().items()
    }
    best_groups = set()
    for same in group_by(cells.values(), lambda group: (group.problem_key, group.budget)).values():
        if len(same) > 1:
            best_groups |= find_best_groups(same, *_get_metric_format(same[0], options))

    formatter = CellFormatter(cells.values())
    column_keys = sorted({column for _, column in cells})
    rows = []
    records = []
    for row_key in sorted({row for row, _ in cells}):
        rows.append([Cell(text) for _, text in row_key])
        for column_key in column_keys:
            group = cells.get((row_key, column_key))
            if group is None:
                rows[-1].append(Cell("-"))
                continue
            metric, format_spec = _get_metric_format(group, options)
            is_bold = group in best_groups
            rows[-1].append(formatter.format_cell(group, metric, format_spec, is_bold=is_bold))
            fields = {field: levels[group][field][1] for field in row_fields + column_fields}
            statistics = create_record(group, metric)
            records.append(fields | {"metric": metric, "mean": statistics.pop(metric)} | statistics)
    names = groups[0].names
    header = [names.get(field, _FIELD_TITLES.get(field, field)) for field in row_fields]
    header += [_format_column_title(column_fields, key, names) for key in column_keys]
    tasks_by_metric = group_by(cells.values(), lambda group: _get_metric_format(group, options)[0])
    metric_notes = [
        f"{get_metric_name(metric)}: {', '.join(sorted({group.task_name for group in same}))}."
        for metric, same in tasks_by_metric.items()
    ]
    note = join_nonempty(
        *(metric_notes if len(metric_notes) > 1 else ()),
        SEEDS_NOTE,
        "Where a method ran with several settings, validation AUC or the final gap or objective "
        "selects one. The best results for each problem and budget are bold.",
        formatter.format_footnotes(),
        separator=" ",
    )
    title = " / ".join(map(get_metric_name, tasks_by_metric))
    return Table(name, title, note, header, rows, records)


def _select_groups(groups: list[Group], options: SummaryOptions) -> list[Group]:
    if options.experiment is not None:
        labels = sorted({label for group in groups for label in group.experiments})
        if options.experiment not in labels:
            raise InputError(f"table.experiment={options.experiment} is not one of {labels}")
        groups = select_experiment(groups, options.experiment)
    if options.metric is not None:
        metrics = sorted({key for group in groups for key in group.result.metrics})
        if options.metric not in metrics:
            raise InputError(f"table.metric={options.metric} is not one of {metrics}")
        tasks = {group.task for group in groups if options.metric in group.result.metrics}
        groups = [group for group in groups if group.task in tasks]
    return groups


def _compute_levels(groups: list[Group], fields: list[str]) -> dict[Group, dict[str, Level]]:
    """Return each group's level of the named fields and of the settings among ``fields``."""
    setting_keys = [field for field in fields if field not in _FIELD_TITLES]
    for key in setting_keys:
        if not any(key in group.settings for group in groups):
            raise InputError(
                f"{key} in table.rows or table.columns is neither one of {list(_FIELD_TITLES)} "
                "nor a setting of any run, such as method.gamma"
            )
    problems = describe_problems(groups)
    levels = {}
    for group in groups:
        model = group.settings.get("model.name", "")
        levels[group] = {
            "task": (group.task, group.task_name),
            "dataset": ((group.dataset, group.imratio or 0), group.data_name),
            "problem": (problems[group], problems[group]),
            "budget": (group.budget, group.budget_name),
            "model": (model, group.names.get(model, model)),
            "method": (get_method_order(group.method), group.method_name),
        } | {key: _get_setting_level(group, key) for key in setting_keys}
    return levels


def _get_setting_level(group: Group, key: str) -> Level:
    if key not in group.settings:
        return (0, 0), "default"
    value = group.settings[key]
    text = format_value(value)
    if isinstance(value, int | float):
        return (1, value), text
    return (2, text), group.names.get(text, text)


def _get_metric_format(group: Group, options: SummaryOptions) -> tuple[str, str]:
    return options.metric or group.result.headline, ".3f" if group.is_classifier else ".3g"


def _format_column_title(
    fields: list[str], levels: tuple[Level, ...], names: Mapping[str, str]
) -> str:
    return join_nonempty(
        *(
            text if field in _FIELD_TITLES else f"{names.get(field, field)}={text}"
            for field, (_, text) in zip(fields, levels, strict=True)
        )
    )
