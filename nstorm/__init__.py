"""Stochastic compositional minimax optimisation: min over x, max over y of f(g(x), y).

Names load on first use, so that the report can share this package without importing torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nstorm.compositional import Compositional as Compositional
    from nstorm.constraints import Box as Box
    from nstorm.constraints import Simplex as Simplex
    from nstorm.data.sampler import BalancedBatches as BalancedBatches
    from nstorm.errors import InputError as InputError
    from nstorm.library.closure import CompositionalAUCLoss as CompositionalAUCLoss
    from nstorm.library.labels import auc as auc
    from nstorm.library.optimizers import NSTORM as NSTORM
    from nstorm.library.optimizers import PDSCA as PDSCA
    from nstorm.library.optimizers import SCGDA as SCGDA
    from nstorm.library.optimizers import AdaNSTORM as AdaNSTORM
    from nstorm.library.solve import solve as solve
    from nstorm.library.trainer import AUCTrainer as AUCTrainer
    from nstorm.models.resnet20 import resnet20 as resnet20

__version__ = "0.1.0"

_MODULE_BY_NAME = {
    "AUCTrainer": "library.trainer",
    "AdaNSTORM": "library.optimizers",
    "BalancedBatches": "data.sampler",
    "Box": "constraints",
    "Compositional": "compositional",
    "CompositionalAUCLoss": "library.closure",
    "InputError": "errors",
    "NSTORM": "library.optimizers",
    "PDSCA": "library.optimizers",
    "SCGDA": "library.optimizers",
    "Simplex": "constraints",
    "auc": "library.labels",
    "resnet20": "models.resnet20",
    "solve": "library.solve",
}
__all__ = list(_MODULE_BY_NAME)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'nstorm' has no attribute {name!r}")
    return getattr(import_module(f"nstorm.{_MODULE_BY_NAME[name]}"), name)


def __dir__() -> list[str]:
    return __all__
