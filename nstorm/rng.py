"""Random numbers that are a function of the seed, a stream name and the step.

There is no generator state to save, so a resumed run draws the same numbers as an uninterrupted
one, and a seed's numbers do not depend on the other seeds of its job. The stream name is part of
the seed: renaming a stream changes results.
"""

import math
import zlib
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

# These limits decide which generator draws each step, so changing them changes results.
_MAX_BLOCK_ENTRIES = 1 << 15
_MAX_BLOCK_STEPS = 1024

BlockSampler = Callable[[np.random.Generator, tuple[int, ...]], np.ndarray]
"""Draws an array of the given shape from the given generator."""


def create_generator(seed: int, stream: str, index: int = 0) -> np.random.Generator:
    """Return a new generator that is determined by ``seed``, ``stream`` and ``index``."""
    return np.random.default_rng([zlib.crc32(stream.encode()), index, seed])


def derive_torch_seed(seed: int, stream: str, index: int = 0) -> int:
    """Return a seed for a ``torch.Generator``, determined by the three arguments."""
    return int(create_generator(seed, stream, index).integers(1 << 62))


def copy_to_device(array: np.ndarray, device: torch.device) -> Tensor:
    """Return ``array`` as a tensor on ``device``, without synchronising with a CUDA device."""
    tensor = torch.from_numpy(array)
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


class RandomStreams:
    """Named streams of random tensors, generated in blocks of steps.

    Every method takes the name of a ``stream`` and the step ``t``, and returns a tensor with the
    run axis first. A stream must always be read with the same shape and distribution.

    Args:
        seeds: The seed of each run.
        device: The device of the returned tensors.
    """

    def __init__(self, seeds: Sequence[int], device: torch.device) -> None:
        self.seeds = seeds
        self.device = device
        self._blocks: dict[str, tuple[int, tuple[Tensor, ...]]] = {}

    def normal(self, stream: str, t: int, *shape: int) -> Tensor:
        """Return standard normal float64 values of shape (runs, *shape)."""
        return self.take(stream, t, shape, lambda rng, size: rng.standard_normal(size))

    def integers(self, stream: str, t: int, high: int, *shape: int) -> Tensor:
        """Return uniform integers in [0, ``high``) of shape (runs, *shape)."""
        return self.take(stream, t, shape, lambda rng, size: rng.integers(high, size=size))

    def stratified(self, stream: str, t: int, group_sizes: np.ndarray, count: int) -> Tensor:
        """Return ``count`` indices into each of the consecutive groups of ``group_sizes``.

        The shape is (runs, groups, ``count``).
        """

        def draw_block(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
            sizes = group_sizes[:, None]
            return rng.integers(sizes, size=shape) + sizes.cumsum(0) - sizes

        return self.take(stream, t, (len(group_sizes), count), draw_block)

    def subset(self, stream: str, t: int, population: int, size: int) -> Tensor:
        """Return distinct integers in [0, ``population``), of shape (runs, ``size``)."""
        if size == population:
            return torch.arange(size, device=self.device).expand(len(self.seeds), -1)
        rows = [
            create_generator(seed, stream, t).choice(population, size, replace=False)
            for seed in self.seeds
        ]
        return copy_to_device(np.stack(rows), self.device)

    def take(self, stream: str, t: int, shape: tuple[int, ...], sampler: BlockSampler) -> Tensor:
        """Return values of shape (runs, *shape); ``sampler`` draws blocks of (steps, *shape)."""
        block_steps = min(_MAX_BLOCK_STEPS, max(1, _MAX_BLOCK_ENTRIES // math.prod(shape)))
        block_index, offset = divmod(t, block_steps)
        if stream not in self._blocks or self._blocks[stream][0] != block_index:
            blocks_by_seed = {
                seed: sampler(create_generator(seed, stream, block_index), (block_steps, *shape))
                for seed in set(self.seeds)
            }
            run_blocks = [blocks_by_seed[seed] for seed in self.seeds]
            block = copy_to_device(np.stack(run_blocks, axis=1), self.device)
            self._blocks[stream] = block_index, block.unbind()
        return self._blocks[stream][1][offset]
