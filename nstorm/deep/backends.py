"""Choose the precision and the ``FlatModule`` that train a set of image models fastest."""

from collections.abc import Sequence

from torch import nn

from nstorm.deep.flat_module import FlatModule
from nstorm.hardware import Precision, uses_bfloat16
from nstorm.kernels.dispatch import gains_from_bfloat16, select_backend


def create_flat_module(
    modules: Sequence[nn.Module],
    precision: Precision,
    *,
    compiled: bool,
    use_cuda_graphs: bool,
) -> FlatModule:
    """Return a ``FlatModule`` of ``modules``, one for each run."""
    modules = [select_backend(module) for module in modules]
    network = FlatModule(modules, compiled=compiled, use_cuda_graphs=use_cuda_graphs)
    network.bfloat16 = uses_bfloat16(precision, gains_from_bfloat16(modules[0], network.device))
    return network
