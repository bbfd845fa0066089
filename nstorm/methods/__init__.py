"""Optimisation methods. They depend on the interface in ``nstorm.problem`` and on no task."""

from nstorm.methods.adam import MinibatchAdam
from nstorm.methods.base import Method
from nstorm.methods.cross_entropy import CrossEntropy
from nstorm.methods.double_loop import DoubleLoop
from nstorm.methods.single_loop import SingleLoop

__all__ = ["CrossEntropy", "DoubleLoop", "Method", "MinibatchAdam", "SingleLoop"]
