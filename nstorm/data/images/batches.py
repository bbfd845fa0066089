"""Draw whole batches of uint8 images on the device, with no DataLoader."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from nstorm.data.images.augmentation import Augmentation, Augmenter
from nstorm.data.sampler import BalancedBatches
from nstorm.data.splits import Split
from nstorm.rng import copy_to_device, create_generator, derive_torch_seed

RESIDENT_BYTES = 1 << 30
"""A split up to this size is kept on the device. A larger one is read a batch at a time."""


class ImageStore:
    """Delivers the (N, H, W, 3) uint8 pixels of ``split`` on ``device``."""

    def __init__(self, split: Split, device: torch.device) -> None:
        self.split = split
        self.device = device
        self._resident_images = None
        height, width = split.size
        if len(split) * height * width * 3 <= RESIDENT_BYTES:
            self._resident_images = torch.from_numpy(split.images[split.rows]).to(device)

    def get_images(self, indices: np.ndarray) -> Tensor:
        """Return the images at ``indices`` within the split."""
        if self._resident_images is None:
            return copy_to_device(self.split.images[self.split.rows[indices]], self.device)
        return self._resident_images.index_select(0, copy_to_device(indices, self.device))

    def iterate_batches(self, batch_size: int) -> Iterator[Tensor]:
        """Yield all images in order."""
        for start in range(0, len(self.split), batch_size):
            yield self.get_images(np.arange(start, min(start + batch_size, len(self.split))))


class ImageBatches:
    """The ``inner`` and ``outer`` streams of batches, each a function of the seed and the step.

    Args:
        store: The training images.
        augmentation: The settings of ``augmenter``.
        batch_size: The images in each run's batch.
        positives: How many of them are positive, or None for ``BalancedBatches``' default.
        seeds: One for each run.

    Raises:
        InputError: If ``positives`` or ``augmentation`` does not fit the batches or images.
    """

    def __init__(
        self,
        store: ImageStore,
        augmentation: Augmentation,
        batch_size: int,
        positives: int | None,
        seeds: Sequence[int],
    ) -> None:
        self.augmenter = Augmenter(augmentation, store.split.size, store.device)
        self.batch_size = batch_size
        self.seeds = seeds
        self._store = store
        self._samplers = {
            stream: [
                BalancedBatches(
                    store.split.labels, batch_size, positives, derive_torch_seed(seed, stream)
                )
                for seed in seeds
            ]
            for stream in ("inner", "outer")
        }
        self.positives = self._samplers["inner"][0].positives
        is_positive = torch.arange(batch_size, device=store.device) < self.positives
        self._labels = is_positive.float()[:, None].repeat(len(seeds), 1, 1)

    def draw(self, stream: str, t: int) -> tuple[Tensor, Tensor, Tensor]:
        """Return the arguments of ``augmenter.apply`` for step ``t``, which counts from 1."""
        indices = np.concatenate([sampler.get_batch(t - 1) for sampler in self._samplers[stream]])
        generators = (create_generator(seed, f"augment_{stream}", t) for seed in self.seeds)
        parameters = [self.augmenter.draw_parameters(rng, self.batch_size) for rng in generators]
        images = self._store.get_images(indices)
        return images, self._labels, copy_to_device(np.concatenate(parameters), images.device)
