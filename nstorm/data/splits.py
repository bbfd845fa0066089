"""Labelled images in training, validation and test splits."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path
from typing import Protocol

import numpy as np

from nstorm.data.base import Data
from nstorm.data.images.intensity import IntensityScale
from nstorm.errors import InputError
from nstorm.rng import create_generator

SPLIT_NAMES = ("train", "val", "test")
_MAX_STATISTICS_PIXELS = 1 << 21


class Images(Protocol):
    """A uint8 array of shape (N, H, W, 3), in memory or on disk, indexed by arrays of rows."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, rows: np.ndarray, /) -> np.ndarray: ...


@dataclass(frozen=True)
class Split:
    """A labelled subset of ``images``.

    Attributes:
        images: All images, which other splits may share.
        rows: Indices into ``images``, of shape (n,).
        labels: True for each positive, of shape (n,).
        names: The file name of every row of ``images``, or None if the images are not files.
        group_ids: For every row of ``images``, an id that its copies and its subject's images
            share, or None if all rows are independent.
    """

    images: Images
    rows: np.ndarray
    labels: np.ndarray
    names: Sequence[str] | None = None
    group_ids: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def size(self) -> tuple[int, int]:
        """The images' height and width."""
        return self.images.shape[1], self.images.shape[2]

    def subset(self, keep: np.ndarray) -> "Split":
        """Return the split restricted to ``keep``, a mask of shape (n,) or an index array."""
        return replace(self, rows=self.rows[keep], labels=self.labels[keep])

    def count_minority(self) -> int:
        """Return the number of images in the minority class."""
        return int(min(self.labels.sum(), (~self.labels).sum()))

    def list_item_ids(self) -> list[str] | list[int]:
        """Return each image's file name or, without ``names``, its row."""
        return [self.names[row] for row in self.rows] if self.names else self.rows.tolist()

    def get_group_ids(self) -> np.ndarray:
        """Return each image's group id, of shape (n,)."""
        return self.rows if self.group_ids is None else self.group_ids[self.rows]

    def sample_images(self, pixel_count: int) -> np.ndarray:
        """Return evenly spaced images with about ``pixel_count`` pixels in all, at least one."""
        stride = math.ceil(len(self) * math.prod(self.size) / pixel_count)
        return self.images[self.rows[::stride]]

    def compute_statistics(self) -> tuple[list[float], list[float]]:
        """Return the channel means and standard deviations in [0, 1], from evenly spaced rows."""
        pixels = self.sample_images(_MAX_STATISTICS_PIXELS).reshape(-1, 3).T.copy() / 255
        return pixels.mean(1).tolist(), pixels.std(1).clip(min=1 / 255).tolist()


@dataclass(frozen=True, kw_only=True)
class ImageData(Data):
    """The three splits of an image dataset. ``val`` may be empty or lack a class.

    Attributes:
        positive: The names of the positive classes, separated by commas.
        classes: The original class of each row of ``train.images``.
        intensity_scale: How images with over 8 bits a channel were reduced to uint8.
        cache_directory: Where values computed from these images may be stored, if anywhere.

    Raises:
        InputError: If ``train`` or ``test`` lacks a class.
    """

    train: Split
    val: Split
    test: Split
    positive: str
    classes: np.ndarray
    intensity_scale: IntensityScale | None = None
    cache_directory: Path | None = None

    def __post_init__(self) -> None:
        for name, split in (("training", self.train), ("test", self.test)):
            if not split.count_minority():
                raise InputError(
                    f"the {name} set needs both classes, but it has {split.labels.sum()} positives "
                    f"({self.positive}) and {(~split.labels).sum()} negatives"
                )

    @property
    def splits(self) -> dict[str, Split]:
        """The splits by name, in the order of ``SPLIT_NAMES``."""
        return {"train": self.train, "val": self.val, "test": self.test}


def subsample_positives(split: Split, ratio: float, seed: int) -> Split:
    """Keep all negatives and a random ⌊ratio / (1 − ratio) · negatives⌋ of the positives.

    Raises:
        InputError: If that count is zero or exceeds the number of positives.
    """
    positive_indices = np.flatnonzero(split.labels)
    negative_count = len(split) - len(positive_indices)
    exact_ratio = Fraction(str(ratio))
    keep_count = math.floor(exact_ratio / (1 - exact_ratio) * negative_count)
    if not 1 <= keep_count <= len(positive_indices):
        raise InputError(
            f"dataset.imratio={ratio} requires {keep_count} positives for {negative_count} "
            f"negatives; this dataset allows ratios from {1 / (negative_count + 1):.2g} to "
            f"{math.floor(1000 * len(positive_indices) / len(split)) / 1000}"
        )
    keep = ~split.labels
    keep[create_generator(seed, "imbalance").permutation(positive_indices)[:keep_count]] = True
    return split.subset(keep)


def make_holdout_mask(classes: np.ndarray, share: float, seed: int, stream: str) -> np.ndarray:
    """Return a stratified random mask that leaves at least one row of each class unselected.

    Args:
        classes: The class of each row, of shape (N,).
        share: The share of each class to select.
        seed: Seeds the selection.
        stream: The name of the random stream.
    """
    mask = np.zeros(len(classes), dtype=bool)
    generator = create_generator(seed, stream)
    for class_value in np.unique(classes):
        rows = generator.permutation(np.flatnonzero(classes == class_value))
        mask[rows[: min(round(share * len(rows)), len(rows) - 1)]] = True
    return mask
