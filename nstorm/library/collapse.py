"""Detect that training has left a model with one score for every row."""

from collections.abc import Callable
from typing import Any

import numpy as np
from torch import Tensor

from nstorm.library.communicator import Communicator

CHECK_INTERVAL = 100
"""In steps."""
MIN_ROW_COUNT = 8
_COLLAPSED_RELATIVE_RANGE = 1e-3


class CollapseDetector:
    """Keeps the last batch that has both classes and ``MIN_ROW_COUNT`` rows, to test its logits."""

    def __init__(self) -> None:
        self._batch: Any = None

    def observe(self, batch: Any, labels: np.ndarray | Tensor) -> None:
        """Keep ``batch`` if its (N, K) ``labels`` suit the test."""
        if len(labels) >= MIN_ROW_COUNT and 0 in labels and 1 in labels:
            self._batch = batch

    def has_collapsed(
        self, communicator: Communicator, compute_logits: Callable[[Any], Tensor]
    ) -> bool:
        """Return whether each column of the kept batch's (N, K) logits is constant on all ranks."""
        is_constant = None
        if self._batch is not None:
            logits = compute_logits(self._batch)
            limit = _COLLAPSED_RELATIVE_RANGE * logits.abs().amax(0)
            is_constant = bool((logits.amax(0) - logits.amin(0) <= limit).all())
        return set(communicator.all_gather(is_constant)) - {None} == {True}


def create_collapse_error(step_count: int, lr_name: str) -> FloatingPointError:
    """Return the error, which advises lowering the setting ``lr_name``."""
    return FloatingPointError(
        f"the scores have collapsed: after {step_count} steps the model gives every row the same "
        f"logit. Start again with a lower {lr_name}, and standardise the inputs"
    )
