"""The optimisers of the cross-entropy step inside g, as pure functions of flat tensors."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from nstorm.deep.muon import orthogonalise_

InnerOptimiserName = Literal["sgd", "muon", "adamw"]

_ADAM_BETA2 = 0.999
_ADAM_EPSILON = 1e-8


@dataclass(frozen=True)
class InnerOptimiser(ABC):
    """Maps a gradient to the direction d of the step θ − α·d.

    Attributes:
        momentum: The decay of the velocity.
        weight_decay: The factor on θ in the direction.
        shapes: The shapes of the parameters in the flat vector.
    """

    momentum: float
    weight_decay: float
    shapes: Sequence[torch.Size]

    def create_velocity(self, theta: Tensor) -> Tensor:
        """Return the state before the first step, for ``theta`` of shape (runs, parameters)."""
        return torch.zeros_like(theta)

    @abstractmethod
    def compute_direction(
        self, theta: Tensor, gradient: Tensor, velocity: Tensor, mask: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the direction and the new velocity. ``gradient`` is overwritten.

        ``velocity`` has the shape that ``create_velocity`` gives it, and the other tensors are
        (runs, parameters). ``mask`` multiplies the weight decay.
        """


class SGD(InnerOptimiser):
    """``torch.optim.SGD`` with momentum."""

    def compute_direction(
        self, theta: Tensor, gradient: Tensor, velocity: Tensor, mask: Tensor
    ) -> tuple[Tensor, Tensor]:
        gradient.addcmul_(theta, mask, value=self.weight_decay).add_(velocity, alpha=self.momentum)
        return gradient, gradient


class Muon(InnerOptimiser):
    """Nesterov momentum, orthogonalised for each weight matrix, with decoupled weight decay."""

    def compute_direction(
        self, theta: Tensor, gradient: Tensor, velocity: Tensor, mask: Tensor
    ) -> tuple[Tensor, Tensor]:
        velocity = gradient.add(velocity, alpha=self.momentum)
        direction = gradient.add_(velocity, alpha=self.momentum)
        # A matrix product over all runs could round differently with the number of runs.
        for run_direction in direction:
            orthogonalise_(run_direction, self.shapes)
        return direction.addcmul_(theta, mask, value=self.weight_decay), velocity


class AdamW(InnerOptimiser):
    """``torch.optim.AdamW`` with β₁ = ``momentum``.

    Its velocity concatenates the first moment, the second moment and the step count. The count is
    a tensor so that a captured CUDA graph advances it.
    """

    def create_velocity(self, theta: Tensor) -> Tensor:
        return theta.new_zeros(len(theta), 2 * theta.shape[1] + 1)

    def compute_direction(
        self, theta: Tensor, gradient: Tensor, velocity: Tensor, mask: Tensor
    ) -> tuple[Tensor, Tensor]:
        velocity = velocity.clone()
        first_moment, second_moment, step_count = velocity.split([theta.shape[1]] * 2 + [1], dim=1)
        step_count.add_(1)
        first_moment.lerp_(gradient, 1 - self.momentum)
        second_moment.lerp_(gradient.square_(), 1 - _ADAM_BETA2)
        divisor = torch.div(second_moment, 1 - _ADAM_BETA2**step_count, out=gradient)
        divisor.sqrt_().add_(_ADAM_EPSILON).mul_(1 - self.momentum**step_count)
        direction = torch.div(first_moment, divisor, out=divisor)
        return direction.addcmul_(theta, mask, value=self.weight_decay), velocity


INNER_OPTIMISERS: dict[InnerOptimiserName, type[InnerOptimiser]] = {
    "sgd": SGD,
    "muon": Muon,
    "adamw": AdamW,
}
