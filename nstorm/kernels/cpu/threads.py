"""Run a kernel on shards of a batch, in torch's OpenMP thread pool.

Torch's OpenMP threads spin while they wait, so a second pool beside them makes a pass 30% slower.
Numba's ``prange`` avoids that too, but more than doubles the time to compile.
"""

import ctypes
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch

_CALLBACK_TYPE = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_GOMP_PARALLEL = (
    getattr(ctypes.CDLL(None), "GOMP_parallel", None) if sys.platform == "linux" else None
)


def map_shards(
    kernel: Callable, batched_arrays: Sequence[np.ndarray], *shared_arguments: Any
) -> list[Any]:
    """Return ``kernel(shard, *shared_arguments)`` for one shard a thread, in batch order.

    A shard is a tuple with the same slice of the first axis of each of ``batched_arrays``. An
    exception in any thread is raised again in the caller.
    """
    image_count = len(batched_arrays[0])
    thread_count = torch.get_num_threads()
    shard_size = -(-image_count // thread_count)
    shards = [
        tuple(array[first : first + shard_size] for array in batched_arrays)
        for first in range(0, image_count, shard_size)
    ]
    if len(shards) == 1:
        return [kernel(*shards, *shared_arguments)]
    if _GOMP_PARALLEL is None:
        with ThreadPoolExecutor(thread_count) as pool:
            return list(pool.map(lambda shard: kernel(shard, *shared_arguments), shards))

    pending_shards = enumerate(shards)
    results = {}
    errors = []

    def run_pending_shards(_: Any) -> None:
        try:
            for index, shard in pending_shards:
                results[index] = kernel(shard, *shared_arguments)
        except BaseException as error:  # Exceptions cannot propagate through C.
            errors.append(error)

    _GOMP_PARALLEL(_CALLBACK_TYPE(run_pending_shards), None, thread_count, 0)
    if errors:
        raise errors[0]
    return [results[index] for index in range(len(shards))]
