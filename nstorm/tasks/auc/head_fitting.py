"""Fit a ``KernelHead`` to frozen features: kernel ridge regression with cross-validation."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nstorm.errors import InputError
from nstorm.models.kernel_head import KernelHead
from nstorm.rng import create_generator

FOLD_COUNT = 10
MAX_LANDMARKS = 2048
"""With more rows, the fit is a Nyström approximation, whose cost is linear in the rows."""
PENALTIES = (0.1, 0.3, 1.0, 3.0)
_JITTER = 1e-6
"""Keeps the normal equations regular when two landmarks are copies."""
_DEVIATION_FLOOR = 0.05
"""Times the mean deviation of all features, so that a nearly constant one is not amplified."""
_MIN_SLOPE = 0.1
"""Logits per standard deviation of the outputs. A slope below 0 would reverse the ranking."""
_CHUNK_ROWS = 4096


class HeadFit(NamedTuple):
    """A fitted head, and for each row the (N,) score of a head fitted without that row's fold."""

    head: KernelHead
    held_out_scores: np.ndarray


@torch.no_grad()
def fit_head(features: Tensor, labels: np.ndarray, groups: np.ndarray, seed: int) -> HeadFit:
    """Regress the labels on all rows, with the penalty whose held-out outputs fit them best.

    The outputs are scaled to logits by a logistic regression on the held-out outputs.

    Args:
        features: (N, features), on the CPU.
        labels: True for each positive, of shape (N,).
        groups: (N,) ids. Rows with equal ids share a fold.
        seed: Seeds the folds and the landmarks.

    Raises:
        InputError: If all rows are in one group.
    """
    folds = torch.from_numpy(assign_folds(labels, groups, seed))
    landmark_rows = _choose_landmarks(labels, seed)
    head = KernelHead(len(landmark_rows), features.shape[1])
    deviations, head.mean = torch.std_mean(features, dim=0)
    floor = max(_DEVIATION_FLOOR * float(deviations.mean()), torch.finfo().eps)
    head.scale = features.shape[1] ** -0.5 / (deviations + floor)
    head.landmarks = head.standardise(features[landmark_rows])
    kernel = torch.cat([head.compute_kernel(chunk) for chunk in features.split(_CHUNK_ROWS)])
    targets = torch.from_numpy(labels - labels.mean())
    landmark_kernel = kernel[landmark_rows].double()
    jitter = _JITTER * torch.eye(len(landmark_rows))

    def solve(moments: Tensor, penalty: float) -> Tensor:
        matrix = moments[:, :-1] + penalty * landmark_kernel + jitter
        return torch.linalg.solve(matrix, moments[:, -1])

    masks = [folds == fold for fold in folds.unique()]
    fold_moments = [_compute_moments(kernel[mask], targets[mask]) for mask in masks]
    all_moments = sum(fold_moments[1:], fold_moments[0])
    outputs = targets.new_empty(len(targets), len(PENALTIES))
    for mask, moments in zip(masks, fold_moments, strict=True):
        weights = [solve(all_moments - moments, penalty) for penalty in PENALTIES]
        outputs[mask] = kernel[mask].double() @ torch.stack(weights, dim=1)
    # Squared error would count a penalty's shrinkage against it, and AUC is noisier.
    correlations = torch.column_stack([targets, outputs]).T.corrcoef()[0, 1:]
    best_index = int(correlations.argmax())
    slope, intercept = _calibrate(outputs[:, best_index].numpy(), labels)
    head.weight.copy_(slope * solve(all_moments, PENALTIES[best_index]))
    head.bias.fill_(intercept)
    return HeadFit(head, (slope * outputs[:, best_index] + intercept).sigmoid().numpy())


def assign_folds(labels: np.ndarray, groups: np.ndarray, seed: int) -> np.ndarray:
    """Return each row's fold. Groups are assigned in turn, in order of their positive count.

    Raises:
        InputError: If all rows are in one group.
    """
    _, group_indices = np.unique(groups, return_inverse=True)
    positive_counts = np.bincount(group_indices, weights=labels)
    if len(positive_counts) < 2:
        raise InputError(
            "task.probe=true needs at least two subjects outside the test set, to cross-validate"
        )
    tie_breaks = create_generator(seed, "folds").random(len(positive_counts))
    ranks = np.lexsort((tie_breaks, positive_counts)).argsort()
    return ranks[group_indices] % FOLD_COUNT


def _choose_landmarks(labels: np.ndarray, seed: int) -> np.ndarray:
    """Return up to ``MAX_LANDMARKS`` random rows, with the classes as balanced as possible."""
    generator = create_generator(seed, "landmarks")
    ranks = np.empty(len(labels), dtype=int)
    for mask in (labels, ~labels):
        ranks[mask] = generator.permutation(mask.sum())
    return ranks.argsort(kind="stable")[:MAX_LANDMARKS]


def _compute_moments(kernel: Tensor, targets: Tensor) -> Tensor:
    """Return Kᵀ[K, targets] in float64, of shape (landmarks, landmarks + 1)."""
    columns = torch.column_stack([kernel.double(), targets])
    return columns[:, :-1].T @ columns


def _calibrate(outputs: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
    """Return the positive slope and the intercept that map ``outputs`` to logits."""
    from sklearn.linear_model import LogisticRegression

    deviation = float(outputs.std()) or 1.0
    regression = LogisticRegression().fit(outputs[:, None] / deviation, labels)
    return max(_MIN_SLOPE, regression.coef_.item()) / deviation, regression.intercept_.item()
