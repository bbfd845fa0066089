"""Torch modules as functions of one flat vector of their trainable parameters."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from nstorm.errors import InputError
from nstorm.hardware import configure_malloc

Backward = Callable[[Tensor], Tensor]
"""Maps the gradient in the logits to the gradient in θ. It may be called once."""


def get_trainable_parameters(module: nn.Module) -> dict[str, nn.Parameter]:
    """Return the parameters with ``requires_grad``, by name."""
    return {name: p for name, p in module.named_parameters() if p.requires_grad}


def flatten_tensors(tensors: Iterable[Tensor]) -> Tensor:
    """Concatenate parameters, or their gradients, in the layout of one run's θ."""
    parts = [tensor.permute(0, 2, 3, 1) if tensor.ndim == 4 else tensor for tensor in tensors]
    return torch.cat([part.detach().reshape(-1) for part in parts])


def unwrap_logits(output: Any) -> Any:
    """Return the ``logits`` entry of a mapping, such as a Hugging Face output, or ``output``."""
    return output.get("logits", output) if isinstance(output, Mapping) else output


def to_logit_matrix(output: Any, row_count: int, output_count: int = 1) -> Tensor:
    """Return a model's output as a (row_count, output_count) tensor.

    For one output, the logits of a two-class head give class 1's minus class 0's.

    Raises:
        InputError: If the output is not a tensor with that many rows and entries.
    """
    output = unwrap_logits(output)
    shapes: list[tuple[int, ...]] = [(row_count, output_count)]
    if output_count == 1:
        shapes += [(row_count,), (row_count, 2)]
        shapes += [(), (2,)] if row_count == 1 else []
    if not isinstance(output, Tensor) or output.shape not in shapes:
        actual = tuple(output.shape) if isinstance(output, Tensor) else type(output).__name__
        raise InputError(
            f"the model must return one logit for each row and label, of shape "
            f"{' or '.join(map(str, shapes))}, but returned {actual}"
        )
    logits = output.reshape(row_count, -1)
    return logits if logits.shape[1] == output_count else logits[:, 1:] - logits[:, :1]


class FlatModule:
    """Computes gradients at any point θ, without changing the modules' own parameters.

    θ is (runs, parameters). Convolution weights are stored channels-last in it, so that a
    channels-last module uses them without a copy.

    Args:
        modules: One for each run, of the same architecture. Each holds its run's buffers.
        bfloat16: Whether passes run under bfloat16 autocast.
        compiled: Whether passes go through ``torch.compile``. Without ``use_cuda_graphs``, that
            captures its own graphs on a GPU, and checks the module at every call.
        use_cuda_graphs: Whether the caller captures passes as CUDA graphs, in which case the
            modules must not change between passes.

    Raises:
        InputError: If there is no trainable parameter.
    """

    def __init__(
        self,
        modules: Sequence[nn.Module],
        *,
        bfloat16: bool = False,
        compiled: bool = False,
        use_cuda_graphs: bool = False,
    ) -> None:
        self.modules = modules
        self.bfloat16 = bfloat16
        self.use_cuda_graphs = use_cuda_graphs
        self._run_parameters = [get_trainable_parameters(module) for module in modules]
        self.parameters = self._run_parameters[0]
        if not self.parameters:
            raise InputError("the model has no parameter with requires_grad=True")
        self.shapes = [parameter.shape for parameter in self.parameters.values()]
        self.sizes = [shape.numel() for shape in self.shapes]
        self.device = next(iter(self.parameters.values())).device
        self._device_sizes = torch.tensor(self.sizes, device=self.device)
        is_cuda = self.device.type == "cuda"
        self._generator = torch.Generator(self.device) if is_cuda else None
        self._has_compiler_graphs = compiled and is_cuda and not use_cuda_graphs
        self._call = self._call_module
        if compiled:
            mode = "reduce-overhead" if self._has_compiler_graphs else None
            self._call = torch.compile(self._call_module, mode=mode, dynamic=False)
        if self.device.type == "cpu":
            configure_malloc()

    def flatten(self) -> Tensor:
        """Return the modules' parameters as θ, in at least float32."""
        theta = torch.stack([flatten_tensors(run.values()) for run in self._run_parameters])
        return theta.to(torch.promote_types(theta.dtype, torch.float32))

    def unflatten(self, vector: Tensor) -> dict[str, Tensor]:
        """Return one run's row of θ as named tensors with the parameters' strides and dtypes."""
        tensors = {}
        parts = vector.split(self.sizes)
        for (name, parameter), part in zip(self.parameters.items(), parts, strict=True):
            if parameter.ndim == 4:
                out_channels, in_channels, height, width = parameter.shape
                part = part.view(out_channels, height, width, in_channels).permute(0, 3, 1, 2)
                if part.stride() != parameter.stride():  # The weights' layout sets the output's.
                    part = torch.empty_like(parameter).copy_(part)
            else:
                part = part.view(parameter.shape)
            tensors[name] = part.to(parameter.dtype)
        return tensors

    @torch.no_grad()
    def assign(self, theta: Tensor) -> None:
        """Copy ``theta`` into the modules' parameters."""
        for parameters, vector in zip(self._run_parameters, theta, strict=True):
            torch._foreach_copy_(list(parameters.values()), list(self.unflatten(vector).values()))

    def compute_gradient_mask(self, gradient: Tensor) -> Tensor:
        """Return a tensor like ``gradient``: 1 over used parameters, 0 over unused ones."""
        parts = [part for row in gradient for part in row.split(self.sizes)]
        is_used = torch.stack(torch._foreach_norm(parts)).sign().view(len(gradient), -1)
        return is_used.repeat_interleave(self._device_sizes, dim=1, output_size=gradient.shape[1])

    def run_forward(
        self, theta: Tensor, inputs: Any, label_shape: Sequence[int], *, update_buffers: bool
    ) -> tuple[Tensor, Backward]:
        """Evaluate the modules at ``theta``.

        Args:
            theta: (runs, parameters).
            inputs: The modules' argument, with a leading run axis on every tensor.
            label_shape: (batch, outputs).
            update_buffers: Whether BatchNorm's running statistics, and other buffers, may change.

        Returns:
            The (runs, batch, outputs) logits, and the backward pass.

        Raises:
            InputError: If a module's output does not fit ``label_shape``.
        """
        buffers = [] if update_buffers else [b for module in self.modules for b in module.buffers()]
        saved_buffers = [torch.empty_like(buffer) for buffer in buffers]
        if buffers:
            torch._foreach_copy_(saved_buffers, buffers)
        if self._has_compiler_graphs:
            torch.compiler.cudagraph_mark_step_begin()
        with torch.enable_grad():
            logits, differentiate = self._record_forward(theta, inputs, label_shape)

        def run_backward(logit_gradient: Tensor) -> Tensor:
            gradient = differentiate(logit_gradient)
            if buffers:  # Autograd needs them unchanged until here.
                torch._foreach_copy_(buffers, saved_buffers)
            return gradient

        return logits.detach(), run_backward

    @contextmanager
    def seed_dropout(self, seed: int) -> Iterator[None]:
        """Draw dropout masks from ``seed``, and restore torch's global generator afterwards."""
        if self._generator is None:
            generator = torch.default_generator
            restore = partial(generator.set_state, generator.get_state())
        else:  # A separate state, or concurrent graphs would read each other's seeds.
            generator = torch.cuda.default_generators[self.device.index]
            restore = partial(generator.graphsafe_set_state, generator.graphsafe_get_state())
            generator.graphsafe_set_state(self._generator)
        generator.manual_seed(seed)
        try:
            yield
        finally:
            restore()

    def _record_forward(
        self, theta: Tensor, inputs: Any, label_shape: Sequence[int]
    ) -> tuple[Tensor, Backward]:
        """Return the logits with their autograd graph, and the backward pass through it."""
        theta = theta.detach().requires_grad_()
        run_logits = []
        for run, (module, vector) in enumerate(zip(self.modules, theta, strict=True)):
            run_inputs = tree_map_only(Tensor, partial(torch.select, dim=0, index=run), inputs)
            run_logits.append(self._call(module, vector, run_inputs, *label_shape))
        logits = torch.stack(run_logits)

        def differentiate(logit_gradient: Tensor) -> Tensor:
            return torch.autograd.grad(logits, theta, logit_gradient, materialize_grads=True)[0]

        return logits, differentiate

    def _call_module(
        self, module: nn.Module, vector: Tensor, inputs: Any, row_count: int, output_count: int
    ) -> Tensor:
        with torch.autocast(self.device.type, torch.bfloat16) if self.bfloat16 else nullcontext():
            output = torch.func.functional_call(module, self.unflatten(vector), (inputs,))
        return to_logit_matrix(output, row_count, output_count).to(vector.dtype)
