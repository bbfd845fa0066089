"""Score the validation and test sets."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from nstorm.data.images.batches import ImageStore
from nstorm.data.splits import ImageData
from nstorm.deep.flat_module import FlatModule
from nstorm.models.base import Scorer


class Evaluator:
    """Scores in float32, so that ``nstorm-predict`` reproduces the ranking.

    Args:
        network: The runs' modules.
        data: The images. The validation set may be empty.
        create_scorer: Adds the preprocessing to a module.
        batch_size: The number of images to score at once.

    Attributes:
        scorers: Each run's module with its preprocessing, as it is saved.
    """

    def __init__(
        self,
        network: FlatModule,
        data: ImageData,
        create_scorer: Callable[[nn.Module], Scorer],
        batch_size: int,
    ) -> None:
        self.data = data
        self._network = network
        self._batch_size = batch_size
        self.scorers = [create_scorer(module).to(network.device) for module in network.modules]
        names = ("val", "test")
        self._stores = {name: ImageStore(data.splits[name], network.device) for name in names}

    @torch.no_grad()
    def compute_scores(self, theta: Tensor) -> list[dict[str, np.ndarray]]:
        """Assign ``theta`` to the modules, and return each run's scores by split name."""
        self._network.assign(theta)
        return [
            {name: self.score_split(scorer, name) for name in self._stores}
            for scorer in self.scorers
        ]

    @torch.no_grad()
    def score_split(self, scorer: Scorer, name: str) -> np.ndarray:
        """Return the (N,) scores of the split ``name``, which is ``val`` or ``test``."""
        was_training = self._network.modules[0].training
        scorer.eval()
        scores = list(map(scorer, self._stores[name].iterate_batches(self._batch_size)))
        scorer.train(was_training)
        return torch.cat(scores).cpu().numpy() if scores else np.empty(0)
