"""Split one of the user's batches into the two samples that a step needs."""

from typing import Any

import numpy as np
from torch import Tensor

from nstorm.deep.flat_module import FlatModule
from nstorm.deep.problem import Batch, DeepAUC, Objective
from nstorm.library.communicator import Communicator
from nstorm.library.inputs import index_rows, is_indexable
from nstorm.rng import copy_to_device, derive_torch_seed

_MIN_HALF_ROWS = 2
"""BatchNorm needs two rows."""


class ExternalBatchProblem(DeepAUC):
    """Deep AUC on the batch last given to ``split_batch``, with all ranks' rows as one batch."""

    def __init__(
        self,
        network: FlatModule,
        objective: Objective,
        positive_rates: tuple[float, ...],
        communicator: Communicator,
        seed: int,
    ) -> None:
        super().__init__(network, objective, *positive_rates)
        self.communicator = communicator
        self.seed = seed
        self._samples: dict[str, tuple[Any, np.ndarray]] = {}

    def split_batch(self, inputs: Any, labels: np.ndarray, *, draws_outer: bool) -> None:
        """Assign the rows of each class alternately to ξ and ζ.

        Both samples are the whole batch if it is too small, or its rows cannot be indexed.

        Args:
            inputs: This rank's inputs, on the network's device.
            labels: This rank's (rows, outputs) labels.
            draws_outer: Whether the step needs ζ.
        """
        can_split = is_indexable(inputs, len(labels)) and draws_outer
        rank_labels, rank_can_split = zip(
            *self.communicator.all_gather((labels, can_split)), strict=True
        )
        is_outer = np.argsort(np.lexsort(np.concatenate(rank_labels).T)) % 2 == 1
        rank_masks = np.split(is_outer, np.cumsum([len(part) for part in rank_labels])[:-1])
        min_half_rows = min(min(mask.sum(), (~mask).sum()) for mask in rank_masks)
        if not all(rank_can_split) or min_half_rows < _MIN_HALF_ROWS:
            self.inner_samples = self.outer_samples = len(is_outer)
            self._samples = dict.fromkeys(("inner", "outer"), (inputs, labels))
            return
        self.outer_samples = int(is_outer.sum())
        self.inner_samples = len(is_outer) - self.outer_samples
        mask = rank_masks[self.communicator.rank]
        for stream, is_selected in (("inner", ~mask), ("outer", mask)):
            self._samples[stream] = index_rows(inputs, is_selected), labels[is_selected]

    def get_batch(self, stream: str, t: int) -> Batch:
        seed = derive_torch_seed(self.seed, f"dropout_{stream}_{self.communicator.rank}", t)
        inputs, labels = self._samples[stream]
        run_inputs = inputs[None] if isinstance(inputs, Tensor) else [inputs]
        return Batch(run_inputs, copy_to_device(labels[None], self.network.device), seed)

    def reduce_across_ranks(self, value: Tensor) -> Tensor:
        return self.communicator.all_reduce(value)
