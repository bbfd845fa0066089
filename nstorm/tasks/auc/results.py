"""The final metrics and tables of a run."""

import base64
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from nstorm.data.splits import Split
from nstorm.metrics import Ranking, compute_interval
from nstorm.storage.files import format_csv
from nstorm.tasks.auc.resampling import bootstrap_auc
from nstorm.tasks.auc.selection import Selection
from nstorm.tasks.auc.threshold import choose_threshold
from nstorm.tasks.base import Row

_ERRORS_PER_CLASS = 8
_THUMBNAIL_SIDE = 160


def summarise_run(
    rows: Sequence[Row], selection: Selection, test: Split, false_positive_rate: float
) -> tuple[Row, dict[str, str]]:
    """Return the ``metrics`` of ``result.json``, and the run's CSV files by name.

    Args:
        rows: Every evaluation.
        selection: The model that the run reports.
        test: The test set.
        false_positive_rate: The target of the threshold, and the rate at which recall is reported.
    """
    row = selection.row
    scores = selection.test_scores
    threshold = choose_threshold(
        selection.held_out_scores, selection.held_out_labels, false_positive_rate
    )
    ranking = Ranking(scores, test.labels)
    resampled_aucs = bootstrap_auc(scores, test.labels, test.get_group_ids())
    low, high = compute_interval(resampled_aucs)
    metrics: dict[str, Any] = {
        "val_auc": row.get("val_auc"),
        "test_auc": row["test_auc"],
        "best_test_auc": max(other["test_auc"] for other in rows),
        "last_test_auc": rows[-1]["test_auc"],
        "test_auc_low": low,
        "test_auc_high": high,
        "average_precision": ranking.average_precision(),
        "recall_at_fpr": ranking.compute_recall_at(false_positive_rate),
        "chosen_epoch": row["epoch"],
        "threshold": threshold,
    }
    score_rows = zip(
        test.list_item_ids(), test.labels.astype(int).tolist(), scores.tolist(), strict=True
    )
    tables = {
        "bootstrap.csv": format_csv(["test_auc"], resampled_aucs.round(5)[:, None].tolist()),
        "test_scores.csv": format_csv(["item", "label", "score"], score_rows),
    }
    if threshold is not None:
        tables["test_errors.csv"] = _format_worst_errors(test, scores, threshold)
    return metrics, tables


def _format_worst_errors(test: Split, scores: np.ndarray, threshold: float) -> str:
    """Return a CSV table of the most confident false positives and false negatives."""
    order = scores.argsort(kind="stable")
    order = order[(scores[order] >= threshold) != test.labels[order]]
    false_positives = order[~test.labels[order]][::-1]
    false_negatives = order[test.labels[order]]
    indices = np.r_[false_positives[:_ERRORS_PER_CLASS], false_negatives[:_ERRORS_PER_CLASS]]
    errors = test.subset(indices)
    columns = (
        errors.list_item_ids(),
        errors.labels.astype(int).tolist(),
        scores[indices].tolist(),
        map(_encode_thumbnail, errors.images[errors.rows]),
    )
    return format_csv(["item", "label", "score", "thumbnail"], zip(*columns, strict=True))


def _encode_thumbnail(pixels: np.ndarray) -> str:
    """Return (H, W, 3) uint8 ``pixels`` as a small JPEG file in base64."""
    image = Image.fromarray(pixels)
    image.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
    stream = io.BytesIO()
    image.save(stream, "JPEG", quality=90)
    return base64.b64encode(stream.getvalue()).decode()
