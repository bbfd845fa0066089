"""The adaptive matrices A and B of ADA-NSTORM (equations 9 and 10 of the NSTORM paper)."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from nstorm.methods.estimators import Coefficient
from nstorm.problem import Memory

GeneratorName = Literal["adam", "amsgrad", "adabelief", "adabound"]


class DiagonalPreconditioner(NamedTuple):
    """One step of diag(√a + ρ), from the second moment a′ ← τa′ + (1−τ)·signal².

    The moment starts at zero and has no bias correction.

    Attributes:
        generator: The rule for a. ``adam`` and ``adabelief`` use a′, ``amsgrad`` its running
            maximum, and ``adabound`` a′ clamped to [``lower_bound``, ``upper_bound``]. The signal
            is the gradient estimate, or for ``adabelief`` a sample's deviation from it.
        previous: The memory of the previous step.
        memory: The memory of this step, which receives the new moments.
    """

    generator: GeneratorName
    tau: Coefficient
    rho: Coefficient
    lower_bound: Coefficient
    upper_bound: Coefficient
    previous: Memory
    memory: Memory

    def update_diagonal(
        self, key: str, gradient: Tensor, compute_residual: Callable[[], Tensor]
    ) -> Tensor:
        """Update the moments and return √a + ρ, with the shape of ``gradient``.

        Args:
            key: The moment's memory key. ``amsgrad`` also stores ``{key}_max``, and ``adabound``
                ``{key}_bound``, the sum over steps of the fraction of entries above the bound.
            gradient: The gradient estimate, of shape (runs, size).
            compute_residual: Returns the sampled gradient minus its estimate.
        """
        previous = self.previous
        # The residual is zero in the first step, so adabelief takes Adam's update there.
        uses_residual = self.generator == "adabelief" and key in previous
        signal = compute_residual() if uses_residual else gradient
        moment = self.memory[key] = signal.square().mul_(1 - self.tau)
        if key in previous:
            moment.add_(previous[key] * self.tau)
        if self.generator == "amsgrad":
            moment = torch.maximum(previous.get(f"{key}_max", moment), moment)
            self.memory[f"{key}_max"] = moment
        if self.generator == "adabound":
            clamped_fraction = (moment > self.upper_bound).to(moment.dtype).mean(-1)
            self.memory[f"{key}_bound"] = clamped_fraction + previous.get(f"{key}_bound", 0)
            # The bounds are both numbers or both tensors, as clamp's overloads require.
            moment = moment.clamp(self.lower_bound, self.upper_bound)  # type: ignore[arg-type]
        return moment.sqrt().add_(self.rho)
