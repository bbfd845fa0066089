"""A benchmark with a balanced validation set, to tune on."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from nstorm.config.settings import unhashed_default
from nstorm.data.images.arrays import Arrays, Benchmark
from nstorm.data.splits import ImageData, Split
from nstorm.rng import create_generator


class Proxy(Benchmark):
    """The same training rows, with ``half_size`` for a quarter of the arithmetic.

    Positives that the imbalance left out fill the validation set up to as many as its negatives.
    At 1%, the benchmark's own few cannot tell two settings apart.
    """

    half_size: bool = unhashed_default(True)

    @property
    def label(self) -> str:
        return f"{super().label}-{'proxy' if self.half_size else 'tuning'}"

    def load_arrays(self, data_dir: Path) -> Arrays:
        full = super().load_arrays(data_dir)
        if not self.half_size:
            return full
        return full._replace(
            x_train=_halve_size(full.x_train),
            x_test=_halve_size(full.x_test),
            checksum=f"{full.checksum}-proxy",
        )

    def load(self, data_dir: Path) -> ImageData:
        data = super().load(data_dir)
        val, positive = data.val, self.select_positive_classes(np.unique(data.classes))
        spare = np.isin(data.classes, positive)
        spare[data.train.rows] = spare[val.rows] = False
        missing_count = max(0, len(val) - 2 * int(val.labels.sum()))
        added = create_generator(self.seed, "spare").permutation(np.flatnonzero(spare))[
            :missing_count
        ]
        rows = np.union1d(val.rows, added)
        return replace(data, val=Split(val.images, rows, np.isin(data.classes[rows], positive)))


def _halve_size(images: np.ndarray) -> np.ndarray:
    """Return the rounded mean of every 2×2 block."""
    height, width = (side // 2 * 2 for side in images.shape[1:3])
    corners = (images[:, i:height:2, j:width:2].astype(np.uint16) for i in (0, 1) for j in (0, 1))
    return ((sum(corners, np.array(2, np.uint16))) // 4).astype(np.uint8)
