"""Ranking metrics for binary labels, in NumPy. A tied pair of scores counts as half correct."""

from typing import Any

import numpy as np

from nstorm.errors import InputError

BOOTSTRAP_DRAWS = 1000
_MAX_LABELS_IN_MESSAGE = 8


def _to_vector(values: Any, name: str) -> np.ndarray:
    if hasattr(values, "detach"):  # A tensor; this module must not import torch.
        values = values.detach().cpu().double()
    array = np.asarray(values)
    if array.ndim == 0 or array.size != len(array):
        raise InputError(f"{name} must have shape (N,) or (N, 1), not {array.shape}")
    return array.reshape(-1)


def to_binary_labels(labels: Any) -> np.ndarray:
    """Return a boolean array of shape (N,) that is True for the positives.

    Args:
        labels: A tensor, array or list of shape (N,) or (N, 1), holding 0/1, -1/1 or booleans.

    Raises:
        InputError: ``labels`` has another shape or other values.
    """
    array = _to_vector(labels, "labels")
    distinct_labels = np.unique(array).tolist()
    if not any(set(distinct_labels) <= valid for valid in ({0, 1}, {-1, 1})):
        examples = ", ".join(
            f"{label:g}" if isinstance(label, float) else repr(label)
            for label in distinct_labels[:_MAX_LABELS_IN_MESSAGE]
        )
        raise InputError(
            f"labels must be 0/1, -1/1 or booleans, but they hold {examples}; "
            "convert class ids to binary labels first"
        )
    return array == 1


class Ranking:
    """The ranks of a set of scores, computed once for several metrics.

    Args:
        scores: A tensor, array or list of shape (N,) or (N, 1); higher means positive.
        labels: As for ``to_binary_labels``.

    Raises:
        InputError: The lengths differ, a score is NaN, or a class is absent.
    """

    def __init__(self, scores: Any, labels: Any) -> None:
        values = _to_vector(scores, "scores")
        is_positive = to_binary_labels(labels)
        if len(values) != len(is_positive):
            raise InputError(f"there are {len(values)} scores for {len(is_positive)} labels")
        if np.isnan(values).any():
            raise InputError("scores must not contain NaN")
        if is_positive.all() or not is_positive.any():
            raise InputError("AUC needs at least one positive and one negative label")
        distinct_scores, ranks = np.unique(values, return_inverse=True)
        self._rank_count = len(distinct_scores)
        self._positive_ranks = ranks[is_positive]
        self._negative_ranks = ranks[~is_positive]

    def auc(self, positives: Any = slice(None), negatives: Any = slice(None)) -> float:
        """Return the probability that a positive scores higher than a negative.

        Args:
            positives: Indices into the positives, for a resample; by default all of them.
            negatives: The same for the negatives.
        """
        negative_ranks = self._negative_ranks[negatives]
        counts = np.bincount(negative_ranks, minlength=self._rank_count)
        counts_below = counts.cumsum() - counts / 2
        return float(counts_below[self._positive_ranks[positives]].mean() / len(negative_ranks))

    def bootstrap(self) -> np.ndarray:
        """Return the AUC of ``BOOTSTRAP_DRAWS`` stratified resamples.

        The resamples depend only on the labels, so those of two models on one set are paired.
        """
        rng = np.random.default_rng(0)
        class_sizes = len(self._positive_ranks), len(self._negative_ranks)
        return np.array(
            [
                self.auc(*(rng.integers(size, size=size) for size in class_sizes))
                for _ in range(BOOTSTRAP_DRAWS)
            ]
        )

    def compute_curves(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the false-positive rate, recall and precision at each score, highest first."""
        true_positives, false_positives = (
            np.bincount(ranks, minlength=self._rank_count)[::-1].cumsum()
            for ranks in (self._positive_ranks, self._negative_ranks)
        )
        return (
            false_positives / false_positives[-1],
            true_positives / true_positives[-1],
            true_positives / (true_positives + false_positives),
        )

    def average_precision(self) -> float:
        """Return the mean of the precision over the thresholds, weighted by the gain in recall."""
        _, recall, precision = self.compute_curves()
        return float(np.diff(recall, prepend=0) @ precision)

    def compute_recall_at(self, false_positive_rate: float) -> float:
        """Return the highest recall of a threshold that does not exceed ``false_positive_rate``."""
        rates, recall, _ = self.compute_curves()
        return float(recall[rates <= false_positive_rate].max(initial=0))


def compute_interval(draws: np.ndarray) -> tuple[float, float]:
    """Return the 2.5% and 97.5% quantiles of bootstrap ``draws``."""
    low, high = np.quantile(draws, [0.025, 0.975])
    return float(low), float(high)


def auc(scores: Any, labels: Any) -> float:
    """Return the area under the ROC curve.

    Args:
        scores: A tensor, array or list of shape (N,) or (N, 1); higher means positive.
        labels: The same shape, holding 0/1, -1/1 or booleans.

    Raises:
        InputError: A shape or label is invalid, a score is NaN, or a class is absent.
    """
    return Ranking(scores, labels).auc()
