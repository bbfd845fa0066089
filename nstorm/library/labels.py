"""Labels and the AUC, for one label a row or for several."""

from typing import Any, Literal

import numpy as np

from nstorm import metrics
from nstorm.errors import InputError

Average = Literal["macro"] | None


def to_label_matrix(labels: Any) -> np.ndarray:
    """Return ``labels`` as an (N, K) float32 array of 0, 1 and, where a label is missing, NaN.

    Args:
        labels: A tensor, array or list of shape (N,) or (N, K), holding 0/1, -1/1 or booleans.
            With K > 1, NaN marks a missing label.

    Raises:
        InputError: ``labels`` has another shape or other values.
    """
    array = _to_array(labels)
    if array.ndim != 2 or array.shape[1] < 2:
        return metrics.to_binary_labels(array).astype(np.float32)[:, None]
    is_observed = array == array  # False for NaN, in an array of any dtype.
    matrix = np.full(array.shape, np.nan, np.float32)
    try:
        matrix[is_observed] = metrics.to_binary_labels(array[is_observed])
    except InputError as error:
        raise InputError(f"{error}, and mark a missing label with NaN") from None
    return matrix


def auc(scores: Any, labels: Any, average: Average = "macro") -> Any:
    """Return the area under the ROC curve. A tied pair of scores counts as half correct.

    Args:
        scores: A tensor, array or list of shape (N,) or (N, K); higher means positive.
        labels: As for ``to_label_matrix``. A column's AUC leaves out its missing labels.
        average: ``macro`` returns the mean over the K columns as a float. None returns an array of
            shape (K,), with NaN for a column that lacks a class.

    Raises:
        InputError: A shape or label is invalid, a score is NaN, or ``average`` is ``macro`` and a
            column lacks a class.
    """
    if average not in ("macro", None):
        raise InputError(f"average must be 'macro' or None, not {average!r}")
    label_matrix = to_label_matrix(labels)
    if label_matrix.shape[1] == 1 and average:
        return metrics.auc(scores, label_matrix)
    score_matrix = _to_array(scores)
    score_matrix = score_matrix[:, None] if score_matrix.ndim == 1 else score_matrix
    if score_matrix.shape != label_matrix.shape:
        raise InputError(f"scores have shape {score_matrix.shape} and labels {label_matrix.shape}")
    values = np.full(label_matrix.shape[1], np.nan)
    for index, column in enumerate(label_matrix.T):
        if 0 in column and 1 in column:
            is_observed = ~np.isnan(column)
            values[index] = metrics.auc(score_matrix[is_observed, index], column[is_observed])
        elif average:
            raise InputError(
                f"AUC needs at least one positive and one negative label, which column {index} "
                "lacks; average=None returns the other columns' values"
            )
    return float(values.mean()) if average else values


def _to_array(values: Any) -> np.ndarray:
    return np.asarray(values.detach().cpu().double() if hasattr(values, "detach") else values)
