"""A classifier at its operating threshold: confusion matrix, partial AUC and worst errors."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from nstorm.report.groups import Group, group_by, select_best_per_method
from nstorm.report.loading import Run
from nstorm.report.names import FileNamer, join_nonempty
from nstorm.report.table import Cell, Table

_COLUMNS = {
    "method": ("Method", "{}"),
    "seed": ("Seed", "{}"),
    "target_false_positive_rate": ("Target FPR", "{:g}"),
    "threshold": ("Threshold", "{:.4g}"),
    "true_positives": ("TP", "{}"),
    "false_negatives": ("FN", "{}"),
    "false_positives": ("FP", "{}"),
    "true_negatives": ("TN", "{}"),
    "recall": ("Recall", "{:.3f}"),
    "false_positive_rate": ("FPR", "{:.3f}"),
    "partial_auc": ("Partial AUC", "{:.4f}"),
}
_NOTE = (
    "The test set's confusion matrix for each method's best run by validation AUC, at a threshold "
    "that was chosen without the test set. The partial AUC is up to the target false-positive "
    "rate (FPR), standardised so that chance is 0.5."
)


class OperatingPoints(NamedTuple):
    """The operating points on one dataset.

    Attributes:
        table: One row for each method.
        errors: The rows of ``test_errors.csv`` for the method with the best validation AUC.
        best_method: That method's display name.
    """

    table: Table
    errors: list[dict[Any, Any]]
    best_method: str


def build_operating_points(groups: list[Group], namer: FileNamer) -> Iterator[OperatingPoints]:
    """Yield the operating points of each dataset whose runs have a threshold and test scores."""
    groups = [group for group in groups if _list_usable_runs(group)]
    for _, same in sorted(group_by(groups, lambda group: group.data_key).items()):
        best_groups = select_best_per_method(same)
        records = [_compute_record(group) for group in best_groups]
        table = Table(
            name=namer.create_stem("operating_point", same[0].result.data_label),
            title=join_nonempty(same[0].data_name, "operating point"),
            note=_NOTE,
            header=[title for title, _ in _COLUMNS.values()],
            rows=[
                [Cell(text.format(record[key])) for key, (_, text) in _COLUMNS.items()]
                for record in records
            ],
            records=records,
        )
        best_group = min(best_groups, key=lambda group: group.rank)
        scores_path = _get_best_run(best_group).scores_path
        assert scores_path is not None
        errors = _read_errors(scores_path.with_name("test_errors.csv"))
        yield OperatingPoints(table, errors, best_group.method_name)


def _list_usable_runs(group: Group) -> list[Run]:
    runs = [run for run in group.runs if run.scores_path]
    return [run for run in runs if run.result.metrics.get("threshold") is not None]


def _get_best_run(group: Group) -> Run:
    """Return the run that ``nstorm-predict`` would choose."""
    return max(_list_usable_runs(group), key=lambda run: run.result.metrics.get("val_auc") or 0)


def _compute_record(group: Group) -> dict[str, Any]:
    from sklearn.metrics import confusion_matrix, roc_auc_score

    run = _get_best_run(group)
    threshold = run.result.metrics["threshold"]
    target_rate = group.settings["task.false_positive_rate"]
    frame = pd.read_csv(run.scores_path, usecols=["label", "score"], encoding_errors="replace")
    counts = confusion_matrix(frame["label"], frame["score"] >= threshold).ravel().tolist()
    true_negatives, false_positives, false_negatives, true_positives = counts
    return {
        "method": group.method_name,
        "seed": run.result.seed,
        "target_false_positive_rate": target_rate,
        "threshold": threshold,
        "true_positives": true_positives,
        "false_negatives": false_negatives,
        "false_positives": false_positives,
        "true_negatives": true_negatives,
        "recall": true_positives / (true_positives + false_negatives),
        "false_positive_rate": false_positives / (false_positives + true_negatives),
        "partial_auc": roc_auc_score(frame["label"], frame["score"], max_fpr=target_rate),
    }


def _read_errors(path: Path) -> list[dict[Any, Any]]:
    """Return the rows of a ``test_errors.csv``, or none if it was deleted or is corrupt."""
    try:
        dtypes = {"item": str, "label": int, "score": float, "thumbnail": str}
        frame = pd.read_csv(path, dtype=dtypes, na_filter=False, encoding_errors="replace")
        return frame[list(dtypes)].to_dict("records")
    except (OSError, ValueError, KeyError):
        return []
