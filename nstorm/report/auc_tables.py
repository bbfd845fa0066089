"""The deep AUC tables that compare with the paper: Table 1, its printed methods, and presets."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from nstorm.report.groups import (
    Group,
    describe_differences,
    group_by,
    select_best_per_method,
    select_experiment,
)
from nstorm.report.names import FileNamer, format_percentage, get_method_order, join_nonempty
from nstorm.report.table import (
    SEEDS_NOTE,
    Cell,
    CellFormatter,
    Table,
    align_rows,
    create_record,
    find_best_groups,
)

PAPER_DATASETS = ("cat_vs_dog", "cifar10", "cifar100", "stl10")
_METHODS = ("scgda", "pdsca", "nstorm", "ada_nstorm", "ce")
_PRESETS = ("fast", "best")
_AUC_FORMAT = ".3f"
_PAPER_RULE_NOTE = (
    "The paper's rule takes the best test AUC of any epoch. It selects on the test set, and is "
    "given only for comparison with the paper's 100-epoch results."
)


class Protocol(NamedTuple):
    """The model and budget that the cells of one table share."""

    model: str
    budget: str


PAPER_PROTOCOL = Protocol("resnet20", "100 epochs")


class _Row(NamedTuple):
    dataset: str
    imratio: float | None
    dataset_name: str
    groups_by_method: dict[str, Group]


@cache
def _load_paper_results() -> dict[tuple[str, float | None, str], tuple[float, float]]:
    """Return the paper's mean and standard deviation by dataset, imbalance ratio and method."""
    frame = pd.read_csv(Path(__file__).with_name("paper_table1.csv"))
    return {
        (dataset, imratio, method): (auc, std)
        for dataset, imratio, method, auc, std in frame.to_numpy()
    }


def select_table1_groups(groups: list[Group], label: str) -> dict[Protocol, list[Group]]:
    """Return the group of each cell of the experiment ``label``, by protocol.

    The paper's protocol comes first, even if it has no groups, and then the longest budget.
    """
    candidates = [group for group in select_experiment(groups, label) if group.is_classifier]
    candidates.sort(key=lambda group: (group.budget[0], -group.budget[1]))
    protocols = group_by(
        candidates, lambda group: Protocol(group.settings.get("model.name", ""), group.budget_name)
    )
    return {PAPER_PROTOCOL: []} | {
        protocol: [
            group
            for same_data in group_by(members, lambda group: group.data_key).values()
            for group in select_best_per_method(same_data, prefer_every_epoch=True)
        ]
        for protocol, members in protocols.items()
    }


def build_auc_tables(
    groups: list[Group], names: Mapping[str, str], namer: FileNamer
) -> Iterator[Table]:
    """Yield Table 1 by both selection rules, then the printed methods and presets if they ran.

    Args:
        groups: All groups of the report.
        names: Display names of methods and datasets.
        namer: Assigns the file names.
    """
    table1_groups = select_table1_groups(groups, "table1")
    printed_groups = select_table1_groups(groups, "table1_printed")
    for protocol in table1_groups | printed_groups:
        if protocol in table1_groups:
            for metric in ("test_auc", "best_test_auc"):
                yield _build_table1(table1_groups[protocol], protocol, metric, names, namer)
        if printed := printed_groups.get(protocol):
            yield _build_printed_table(printed, table1_groups.get(protocol, []), protocol, namer)
    if any(group.is_classifier and group.experiments & set(_PRESETS) for group in groups):
        yield _build_preset_table(groups, namer)


def _create_stem(namer: FileNamer, base: str, protocol: Protocol) -> str:
    return namer.create_stem(base, *(() if protocol == PAPER_PROTOCOL else protocol))


def _describe_protocol(protocol: Protocol) -> str:
    if protocol == PAPER_PROTOCOL:
        return protocol.budget
    return f"{protocol.model}, {protocol.budget}: not the paper's protocol"


def _describe_checksums(groups: Iterable[Group]) -> str:
    copies = {
        f"{group.dataset_name} {checksum}"
        for group in groups
        if (checksum := group.settings.get("dataset.checksum"))
    }
    return f"Dataset checksums: {', '.join(sorted(copies))}." if copies else ""


def _create_rows(groups: list[Group], protocol: Protocol, names: Mapping[str, str]) -> list[_Row]:
    rows = [
        _Row(
            same[0].dataset,
            same[0].imratio,
            join_nonempty(same[0].dataset_name, same[0].data_variant),
            {group.method: group for group in same},
        )
        for same in group_by(groups, lambda group: group.data_key).values()
    ]
    if protocol == PAPER_PROTOCOL:
        missing = {key[:2] for key in _load_paper_results()} - {row[:2] for row in rows}
        rows += [_Row(dataset, imratio, names[dataset], {}) for dataset, imratio in missing]
    return sorted(rows, key=lambda row: (row.dataset, row.imratio or 0))


def _compare_with_paper(
    key: tuple[str, float | None, str], auc: float | None
) -> tuple[Cell, dict[str, Any]]:
    """Return the cell and CSV fields of the paper's result, with ``auc`` minus that result."""
    if key not in _load_paper_results():
        return Cell("-"), {}
    paper_auc, paper_std = _load_paper_results()[key]
    difference = None if auc is None else auc - paper_auc
    text = f"{paper_auc:.3f}" + ("" if difference is None else f" ({difference:+.3f})")
    return Cell(text), {"paper_auc": paper_auc, "paper_std": paper_std, "difference": difference}


def _build_table1(
    groups: list[Group], protocol: Protocol, metric: str, names: Mapping[str, str], namer: FileNamer
) -> Table:
    uses_paper_rule = metric == "best_test_auc"
    paper_methods = {key[2] for key in _load_paper_results()} if uses_paper_rule else set()
    methods = sorted({*_METHODS, *(group.method for group in groups)}, key=get_method_order)
    header = ["Dataset", "Positives"]
    for method in methods:
        header += [names.get(method, method), *(["Paper"] if method in paper_methods else [])]
    formatter = CellFormatter(groups)
    rows = []
    records = []
    for row in _create_rows(groups, protocol, names):
        cells = [Cell(row.dataset_name), Cell(format_percentage(row.imratio) or "as given")]
        best_groups = find_best_groups(row.groups_by_method.values(), metric, _AUC_FORMAT)
        for method in methods:
            group = row.groups_by_method.get(method)
            is_bold = group in best_groups
            cells.append(formatter.format_cell(group, metric, _AUC_FORMAT, is_bold=is_bold))
            record: dict[str, Any] = {
                "dataset": row.dataset,
                "imratio": row.imratio,
                "method": method,
            }
            record |= create_record(group, metric)
            if method in paper_methods:
                key = (row.dataset, row.imratio, method)
                paper_cell, paper_fields = _compare_with_paper(key, record[metric])
                cells.append(paper_cell)
                record |= paper_fields
            records.append(record)
        rows.append(cells)
    if uses_paper_rule:
        base = "table1_paper_rule"
        title = "Test AUC by the paper's rule"
        rule_note = f"{_PAPER_RULE_NOTE} After each of those is ours minus the paper's."
    else:
        base = "table1"
        title = "Test AUC at the best validation epoch"
        rule_note = "With under 20 validation positives the last epoch is used."
    note = join_nonempty(
        SEEDS_NOTE,
        rule_note,
        "Where a method ran with several settings, runs that were evaluated every epoch take "
        "precedence, and validation AUC selects among those.",
        formatter.format_footnotes(),
        _describe_checksums(groups),
        "docs/differences.md lists where the table1 preset departs from the paper.",
        separator=" ",
    )
    title = f"{title} ({_describe_protocol(protocol)})"
    name = _create_stem(namer, base, protocol)
    return Table(name, title, note, header, rows, records, paper_number="Table 1")


def _build_printed_table(
    printed_groups: list[Group], table1_groups: list[Group], protocol: Protocol, namer: FileNamer
) -> Table:
    table1_by_cell = {(group.data_key, group.method): group for group in table1_groups}
    pairs = [
        (group, table1_by_cell.get((group.data_key, group.method)))
        for group in sorted(printed_groups, key=lambda g: (g.dataset, g.imratio or 0))
    ]
    formatter = CellFormatter(group for pair in pairs for group in pair if group)
    rows = []
    records = []
    for printed, ours in pairs:
        record: dict[str, Any] = {
            "dataset": printed.dataset,
            "imratio": printed.imratio,
            "method": printed.method,
        }
        record |= create_record(printed, "best_test_auc")
        paper_cell, paper_fields = _compare_with_paper(
            (printed.dataset, printed.imratio, printed.method),
            record["best_test_auc"],
        )
        record |= paper_fields
        record["test_auc"] = create_record(printed, "test_auc")["test_auc"]
        for metric in ("best_test_auc", "test_auc"):
            record[f"table1_{metric}"] = create_record(ours, metric)[metric]
        records.append(record)
        rows.append(
            {
                "Data": Cell(printed.data_name),
                "Method": Cell(printed.method_name),
                "Paper": paper_cell,
                **{
                    f"{variant}, {rule}": formatter.format_cell(group, metric, _AUC_FORMAT)
                    for rule, metric in (
                        ("paper's rule", "best_test_auc"),
                        ("best validation epoch", "test_auc"),
                    )
                    for variant, group in (("As printed", printed), ("Ours", ours))
                },
            }
        )
    note = join_nonempty(
        "As printed is experiment=table1_printed, and ours is experiment=table1. After the paper's "
        "result is the printed method's minus the paper's.",
        _PAPER_RULE_NOTE,
        SEEDS_NOTE,
        formatter.format_footnotes(),
        _describe_checksums(printed_groups),
        separator=" ",
    )
    title = f"Test AUC of the methods as printed ({_describe_protocol(protocol)})"
    name = _create_stem(namer, "table1_printed", protocol)
    return Table(name, title, note, *align_rows(rows), records)


def _build_preset_table(groups: list[Group], namer: FileNamer) -> Table:
    members = {
        preset: [group for group in select_experiment(groups, preset) if group.is_classifier]
        for preset in _PRESETS
    }
    all_members = [group for same_preset in members.values() for group in same_preset]
    formatter = CellFormatter(all_members)
    rows = []
    records = []
    for preset, same_preset in members.items():
        same_preset.sort(key=lambda group: (group.dataset, group.imratio or 0, group.rank))
        for same_data in group_by(same_preset, lambda group: group.data_key).values():
            for group, settings in describe_differences(same_data).items():
                paper_auc = _get_best_paper_auc(group)
                passes = group.result.passes
                batch_size = getattr(group.result, "batch_size", None)
                rows.append(
                    {
                        "Preset": Cell(preset),
                        "Data": Cell(group.data_name),
                        "Method": Cell(group.method_name),
                        "Budget": Cell(group.budget_name),
                        "Passes": Cell(f"{passes:,}" if group.runs and passes else "-"),
                        "Batch size": Cell(str(batch_size or "-")),
                        "Validation AUC": formatter.format_cell(group, "val_auc", _AUC_FORMAT),
                        "Test AUC": formatter.format_cell(group, "test_auc", _AUC_FORMAT),
                        "Paper's best": Cell("-" if paper_auc is None else f"{paper_auc:.3f}"),
                        "Settings": Cell(settings),
                    }
                )
                records.append(
                    {
                        "preset": preset,
                        "dataset": group.dataset,
                        "imratio": group.imratio,
                        "method": group.method,
                        "settings": settings,
                        "passes": passes,
                        "batch_size": batch_size,
                        "val_auc": create_record(group, "val_auc")["val_auc"],
                        **create_record(group, "test_auc"),
                        "paper_auc": paper_auc,
                    }
                )
    note = join_nonempty(
        SEEDS_NOTE,
        "A pass is one forward and backward pass over a batch. The paper's best is the highest "
        "cell in that row of its Table 1, which is the best test AUC of 100 epochs.",
        formatter.format_footnotes(),
        _describe_checksums(all_members),
        separator=" ",
    )
    name = namer.create_stem("presets")
    return Table(name, "The presets on each dataset", note, *align_rows(rows), records)


def _get_best_paper_auc(group: Group) -> float | None:
    row_key = (group.dataset, group.imratio)
    results = _load_paper_results()
    return max((auc for key, (auc, _) in results.items() if key[:2] == row_key), default=None)
