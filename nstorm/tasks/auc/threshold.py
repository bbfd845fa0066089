"""Choose the operating threshold. An image is predicted positive if its score is at least that."""

import math

import numpy as np


def choose_threshold(
    scores: np.ndarray, labels: np.ndarray, false_positive_rate: float
) -> float | None:
    """Return the lowest threshold whose expected rate on new negatives is within the limit.

    A new negative exceeds the k-th highest of n held-out negatives with probability k / (n + 1).
    If even k = 1 is too high a rate, the threshold lies just above every negative.

    Args:
        scores: The (N,) scores of images that the model was not trained on.
        labels: True for each positive, of shape (N,).
        false_positive_rate: The limit.

    Returns:
        None if there is no negative.
    """
    negative_scores = np.sort(scores[~labels])
    if not len(negative_scores):
        return None
    rank = max(1, math.floor(false_positive_rate * (len(negative_scores) + 1) + 1e-9))
    return math.nextafter(float(negative_scores[-rank]), math.inf)
