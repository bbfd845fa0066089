"""A trial defined by torch functions g and f, which is the shortest way to add a task."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from nstorm.compositional import Compositional
from nstorm.tasks.base import Context, Task
from nstorm.tasks.exact import ExactTrial


class PlainTrial(ExactTrial, Compositional):
    """One seed of a ``Compositional`` problem.

    Args:
        task: The task's settings.
        context: The argument of ``Task.build``.
        objective: Φ(x), for an x with the shape of ``x0``. It is used only for the metrics.
        optimum: The minimum of Φ, if known.
        problem: The arguments of ``Compositional``, except ``seed``.

    Raises:
        InputError: ``Compositional`` rejects its arguments.
    """

    def __init__(
        self,
        task: Task,
        context: Context,
        objective: Callable[[Tensor], Tensor],
        optimum: float | None = None,
        **problem: Any,
    ) -> None:
        ExactTrial.__init__(self, task, context)
        Compositional.__init__(self, **problem, seed=context.seeds[0])
        self.objective = objective
        self._optimum = optimum

    @property
    def optimum(self) -> float | None:
        return self._optimum

    def exact(self, x: Tensor) -> tuple[Tensor, Tensor]:
        gradient, value = torch.func.grad_and_value(self.objective)(x.view(self.x0.shape))
        return value[None], gradient.reshape(1, -1)
