"""Keep the model of the epoch that a run reports."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from nstorm.data.splits import Split
from nstorm.tasks.base import Row

MIN_VALIDATION_POSITIVES = 20
"""With fewer, validation AUC is too noisy to select an epoch."""


class Selection(NamedTuple):
    """The model that a run reports.

    Attributes:
        row: Its metrics.
        weights: The state of its ``Scorer``.
        test_scores: Its scores of the test set.
        held_out_scores: Scores of other images that it was not trained on, for the threshold.
        held_out_labels: Their labels.
    """

    row: Row
    weights: dict[str, Tensor]
    test_scores: np.ndarray
    held_out_scores: np.ndarray
    held_out_labels: np.ndarray


def copy_weights(scorer: nn.Module) -> dict[str, Tensor]:
    """Return a copy of the state of ``scorer``, on the CPU."""
    return {key: value.to("cpu", copy=True) for key, value in scorer.state_dict().items()}


def can_select(validation: Split) -> bool:
    """Return whether ``validation`` is large enough to compare models."""
    return validation.count_minority() >= MIN_VALIDATION_POSITIVES


class EpochSelector:
    """Keeps one run's best epoch by validation AUC, or its last if ``validation`` is too small.

    Attributes:
        selected: The epoch's metrics (``row``), scorer state (``weights``), test ``scores`` and
            ``val_scores``, as a checkpoint stores them. Format 1 lacks ``val_scores``.
    """

    def __init__(self, validation: Split) -> None:
        self._uses_validation = can_select(validation)
        self.selected: dict[str, Any] = {}

    @property
    def rule(self) -> str:
        """The ``selection`` entry of ``result.json``."""
        return "best_validation_epoch" if self._uses_validation else "last_epoch"

    def update(self, row: Row, scorer: nn.Module, scores: dict[str, np.ndarray]) -> None:
        """Select this evaluation, with ``scores`` by split, unless an earlier one is better."""
        if (
            self._uses_validation
            and self.selected
            and row["val_auc"] < self.selected["row"]["val_auc"]
        ):
            return
        self.selected = {
            "row": row,
            "weights": copy_weights(scorer),
            "scores": torch.from_numpy(scores["test"]),
            "val_scores": torch.from_numpy(scores["val"]),
        }
