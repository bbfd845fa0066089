"""Launch a function's CUDA kernels as one graph. Separate launches take longer than the kernels."""

import gc
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import torch
from torch import Tensor

TensorFunction = Callable[..., tuple[Tensor, ...]]


class _Capture(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    outputs: tuple[Tensor, ...]


class CUDAGraphWrapper:
    """Runs the first call of each signature eagerly, captures the second, and replays the rest.

    A signature is the shapes of the tensor arguments and the values of the others. For one
    signature, ``function`` must always launch the same kernels and never synchronise. Calls return
    copies of the graph's outputs.
    """

    def __init__(self, function: TensorFunction) -> None:
        self.function = function
        self._captures: dict[Hashable, _Capture | None] = {}
        # Signatures can share a pool because each replay's outputs are copied at once.
        self._memory_pool = torch.cuda.graph_pool_handle()

    def __call__(self, *arguments: Any) -> tuple[Tensor, ...]:
        signature = tuple(a.shape if isinstance(a, Tensor) else a for a in arguments)
        if signature not in self._captures:
            self._captures[signature] = None
            return self.function(*arguments)
        capture = self._captures[signature] = self._captures[signature] or self._capture(arguments)
        torch._foreach_copy_(capture.inputs, [a for a in arguments if isinstance(a, Tensor)])
        capture.graph.replay()
        return tuple(output.clone() for output in capture.outputs)

    def _capture(self, arguments: tuple[Any, ...]) -> _Capture:
        static_arguments = [a.clone() if isinstance(a, Tensor) else a for a in arguments]
        graph = torch.cuda.CUDAGraph()
        stream = torch.cuda.current_stream()
        # cuBLAS has one workspace for each stream, so concurrent graphs are captured on their own.
        capture_stream = None if stream == torch.cuda.default_stream() else stream
        was_collecting = gc.isenabled()
        gc.disable()  # Freeing an earlier run's graph during a capture would invalidate it.
        try:
            with torch.cuda.graph(graph, self._memory_pool, capture_stream):
                outputs = self.function(*static_arguments)
        finally:
            if was_collecting:
                gc.enable()
        return _Capture(graph, [a for a in static_arguments if isinstance(a, Tensor)], outputs)


def wrap_in_cuda_graph(function: TensorFunction, *, enabled: bool) -> TensorFunction:
    """Wrap ``function`` in ``CUDAGraphWrapper`` if ``enabled``."""
    return CUDAGraphWrapper(function) if enabled else function
