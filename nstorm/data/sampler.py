"""Batches with a fixed number of positives."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from nstorm.errors import InputError
from nstorm.metrics import to_binary_labels
from nstorm.rng import create_generator

DEFAULT_OVERSAMPLING = 2.5
"""Larger factors make a long run overfit the minority class."""


def compute_positive_count(
    positive_rate: float, batch_size: int, oversampling: float = DEFAULT_OVERSAMPLING
) -> int:
    """Return the positives in a batch that has ``oversampling`` times the minority class's share.

    That class gets at least 2 rows and at most ``oversampling`` tenths of the batch, but never
    less than its share of the data.
    """
    minority_rate = min(positive_rate, 1 - positive_rate)
    oversampled_count = round(oversampling * minority_rate * batch_size)
    oversampled_count = min(int(oversampling * batch_size / 10), max(2, oversampled_count))
    minority_count = max(1, oversampled_count, round(minority_rate * batch_size))
    return minority_count if positive_rate <= 0.5 else batch_size - minority_count


class _PermutationStream:
    """An infinite concatenation of seeded permutations of ``rows``, with random access."""

    def __init__(self, rows: np.ndarray, seed: int, stream: str) -> None:
        self.rows = rows
        self.seed = seed
        self.stream = stream
        self._permutation_index = -1
        self._permutation = rows

    def read(self, start: int, count: int) -> np.ndarray:
        chunks = []
        while count:
            index, offset = divmod(start, len(self.rows))
            if index != self._permutation_index:
                generator = create_generator(self.seed, self.stream, index)
                self._permutation = generator.permutation(self.rows)
                self._permutation_index = index
            chunk = self._permutation[offset : offset + count]
            chunks.append(chunk)
            start += len(chunk)
            count -= len(chunk)
        return np.concatenate(chunks)


class BalancedBatches:
    """A ``batch_sampler`` for a DataLoader that cycles through each class in shuffled order.

    Each iteration yields the next epoch; set ``epoch`` to resume. Pass ``positive_rate`` on to
    ``AUCTrainer``.

    Args:
        labels: Binary labels of shape (N,).
        batch_size: The number of rows in each batch.
        positives: The number of positives in each batch. By default the minority class gets 2.5
            times its share of the data, up to a quarter of the batch.
        seed: Seeds the permutations. Give each distributed rank its own.

    Raises:
        InputError: If a class is absent, or ``positives`` is not from 1 to ``batch_size - 1``.
    """

    def __init__(
        self, labels: Any, batch_size: int = 256, positives: int | None = None, seed: int = 0
    ) -> None:
        is_positive = to_binary_labels(labels)
        if is_positive.all() or not is_positive.any():
            raise InputError("the labels must hold at least one positive and one negative")
        if positives is None:
            positives = compute_positive_count(float(is_positive.mean()), batch_size)
        if not 0 < positives < batch_size:
            raise InputError(f"positives must be from 1 to {batch_size - 1}, not {positives}")
        self.batch_size = batch_size
        self.positives = positives
        self.epoch = 0
        self._batch_count = math.ceil(len(is_positive) / batch_size)
        positive_stream = _PermutationStream(np.flatnonzero(is_positive), seed, "positives")
        negative_stream = _PermutationStream(np.flatnonzero(~is_positive), seed, "negatives")
        self._streams = [(positive_stream, positives), (negative_stream, batch_size - positives)]

    @property
    def positive_rate(self) -> float:
        """The share of positives in each batch."""
        return self.positives / self.batch_size

    def get_batch(self, index: int) -> np.ndarray:
        """Return the rows of batch ``index``, counted across epochs, with the positives first."""
        chunks = [stream.read(index * count, count) for stream, count in self._streams]
        return np.concatenate(chunks)

    def __len__(self) -> int:
        return self._batch_count

    def __iter__(self) -> Iterator[list[int]]:
        first_index = self.epoch * len(self)
        self.epoch += 1
        for index in range(first_index, first_index + len(self)):
            yield self.get_batch(index).tolist()
