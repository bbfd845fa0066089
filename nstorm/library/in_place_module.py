"""Differentiate a user's model as a plain training loop does."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor

from nstorm.deep.flat_module import Backward, FlatModule, flatten_tensors, to_logit_matrix
from nstorm.library.inputs import Arguments, bind_arguments


class InPlaceModule(FlatModule):
    """One module, which a pass evaluates by overwriting its parameters and calling ``backward``.

    Substituting the parameters for one call, as ``FlatModule`` does, gives wrong gradients to a
    model that reads them later or elsewhere, as activation checkpointing does. After a step, the
    caller must ``assign`` the weights that the module is to keep.
    """

    def collect_gradient(self) -> Tensor:
        """Return the parameters' ``grad`` in the shape of θ, and set every ``grad`` to None."""
        gradient = flatten_tensors(
            torch.zeros_like(parameter) if parameter.grad is None else parameter.grad.to_dense()
            for parameter in self.parameters.values()
        )
        self.modules[0].zero_grad()
        return gradient.to(torch.promote_types(gradient.dtype, torch.float32))[None]

    def expand_per_parameter(self, values: Sequence[Any], like: Tensor) -> Tensor:
        """Return a (1, parameters) tensor of ``values``, each broadcast to its parameter."""
        return flatten_tensors(
            torch.as_tensor(value, dtype=like.dtype, device=like.device).expand(shape)
            for value, shape in zip(values, self.shapes, strict=True)
        )[None]

    def compute_gradient_mask(self, gradient: Tensor) -> Tensor:
        # The base class builds an index for every entry, which is slow for a large model.
        is_used = torch.stack(torch._foreach_norm(gradient[0].split(self.sizes))).sign()
        return self.expand_per_parameter(is_used.unbind(), gradient)

    def create_autocast(self) -> AbstractContextManager[Any]:
        """Return the context of a pass. Its cache is off, since the weights change in place."""
        if not self.bfloat16:
            return nullcontext()
        return torch.autocast(self.device.type, torch.bfloat16, cache_enabled=False)

    @contextmanager
    def seed_dropout(self, seed: int) -> Iterator[None]:
        if self.device.type in ("cpu", "cuda"):
            with super().seed_dropout(seed):
                yield
        else:
            with torch.random.fork_rng([self.device], device_type=self.device.type):
                torch.manual_seed(seed)
                yield

    def _record_forward(
        self, theta: Tensor, inputs: Any, label_shape: Sequence[int]
    ) -> tuple[Tensor, Backward]:
        (module,) = self.modules
        self.assign(theta)
        module.zero_grad()
        logits = self._call(module, theta[0], bind_arguments(module, inputs[0]), *label_shape)[None]

        def differentiate(logit_gradient: Tensor) -> Tensor:
            logits.backward(logit_gradient)
            return self.collect_gradient()

        return logits, differentiate

    def _call_module(
        self, module: Any, vector: Tensor, inputs: Arguments, row_count: int, output_count: int
    ) -> Tensor:
        with self.create_autocast():
            output = module(*inputs[0], **inputs[1])
        return to_logit_matrix(output, row_count, output_count).to(vector.dtype)
