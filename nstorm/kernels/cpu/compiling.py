"""Numba decorators for the kernels, and cache-aligned allocation."""

import hashlib
import math
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numba import njit

from nstorm.kernels.cpu.vectors import LANES

CACHE_LINE_FLOATS = 16
"""The number of float32 values in a cache line."""

_INTERNAL_OPTIONS: Any = {
    "error_model": "numpy",
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
}
jit_allocating: Any = njit(**_INTERNAL_OPTIONS)
# Functions that do not allocate need no reference counting.
_NO_REFCOUNT_OPTIONS: Any = _INTERNAL_OPTIONS | {"_nrt": False}
jit_helper: Any = njit(**_NO_REFCOUNT_OPTIONS)
jit_inline: Any = njit(**_NO_REFCOUNT_OPTIONS, forceinline=True)


def jit_kernel(function: Callable) -> Any:
    """Compile ``function`` as an entry point that releases the GIL and is cached on disk.

    Numba invalidates its cache only when the function's own file changes, so the cached name
    includes the vector width and a hash of the whole package.
    """
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    function.__qualname__ += f"{LANES}_{hashlib.sha256(sources).hexdigest()[:10]}"
    compiled: Any = njit(nogil=True)(function)
    with suppress(RuntimeError):  # No cache directory is writable.
        compiled.enable_caching()
    return compiled


@jit_allocating
def zeros_aligned(size: int) -> np.ndarray:
    """Return ``size`` float32 zeros that start on a cache line."""
    buffer = np.zeros(size + CACHE_LINE_FLOATS, np.float32)
    return buffer[-(np.intp(buffer.ctypes.data) // 4) % CACHE_LINE_FLOATS :][:size]


def empty_aligned(*shape: int) -> np.ndarray:
    """Return an uninitialised float32 array of ``shape`` that starts on a cache line.

    NumPy requests huge pages and torch does not, which makes a pass 4% faster.
    """
    buffer = np.empty(math.prod(shape) + CACHE_LINE_FLOATS, np.float32)
    return buffer[-(buffer.ctypes.data // 4) % CACHE_LINE_FLOATS :][: math.prod(shape)].reshape(
        shape
    )
