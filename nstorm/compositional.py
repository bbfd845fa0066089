"""A compositional problem defined by torch functions and differentiated by autograd."""

from collections.abc import Callable
from functools import partial
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.dropout import _DropoutNd
from torch.utils._pytree import tree_leaves, tree_map

from nstorm.constraints import Box, ConvexSet
from nstorm.deep.flat_module import get_trainable_parameters
from nstorm.errors import InputError
from nstorm.problem import FiniteSum, Role, Traits
from nstorm.rng import RandomStreams, derive_torch_seed

Rows = Tensor | tuple[Tensor, ...] | list[Tensor] | dict[str, Tensor]
SampleSource = Rows | Callable[[torch.Generator], Any] | None

_MAX_LOOPED_OUTPUTS = 4
"""Up to this length of g, each entry has its own backward pass, to avoid the overhead of vmap."""


class Compositional(FiniteSum):
    """min over x, max over y of ``f(E g(x, xi), y, zeta) + regulariser(x)``, for one run.

    Args:
        g: ``g(x, xi)`` returns a tensor of a fixed shape, averaged over the sample ``xi``.
        f: ``f(u, y, zeta)`` returns a scalar tensor, averaged over the sample ``zeta``.
        x0: The initial x, of any shape. For a module, x is its trainable parameters, and ``g`` and
            ``regulariser`` receive the module.
        y0: The initial y, of any shape. If None, there is no dual and ``f`` receives None for y.
        inner: The source of ``xi``. For a tensor, or a tuple or dict of tensors, a sample is
            ``batch_size`` random rows of each. For a function of a ``torch.Generator``, it is the
            return value. For None, it is None.
        outer: The source of ``zeta``, likewise. The problem is a finite sum unless a source is a
            function.
        batch_size: The number of rows in a sample.
        x_set: The constraint set of the flattened x; by default the whole space.
        y_set: The constraint set of the flattened y.
        regulariser: r(x), which returns a scalar tensor.
        seed: The seed of the samples.

    Raises:
        InputError: An argument, or the value of ``g`` or ``f`` at the initial point, is invalid.
    """

    def __init__(
        self,
        g: Callable[[Any, Any], Tensor],
        f: Callable[[Tensor, Any, Any], Tensor],
        x0: Tensor | nn.Module,
        y0: Tensor | None = None,
        *,
        inner: SampleSource = None,
        outer: SampleSource = None,
        batch_size: int = 1,
        x_set: ConvexSet | None = None,
        y_set: ConvexSet | None = None,
        regulariser: Callable[[Any], Tensor] | None = None,
        seed: int = 0,
    ) -> None:
        if batch_size < 1:
            raise InputError(f"batch_size must be at least 1, not {batch_size}")
        if seed < 0:
            raise InputError(f"seed must be at least 0, not {seed}")
        self.g = g
        self.f = f
        self.regulariser = regulariser
        self._module = None
        if isinstance(x0, nn.Module):
            self._module = _ModuleVariable(x0)
            x0 = self._module.flatten()
        self.x0 = _validate_initial_point("x0", x0)
        self.y0 = None if y0 is None else _validate_initial_point("y0", y0)
        self.x_set = x_set or Box()
        self.y_set = y_set or Box()
        self.seed = seed
        self.batch_size = batch_size
        self.sources = {"inner": inner, "outer": outer}
        self.draws = RandomStreams([seed], x0.device)
        self.inner_terms = _count_terms("inner", inner)
        self.outer_terms = _count_terms("outer", outer)
        self.inner_samples = batch_size
        self.outer_samples = 0 if outer is None else batch_size
        self.traits = Traits(
            dual=y0 is not None,
            stochastic_outer=outer is not None,
            finite_sum=not (callable(inner) or callable(outer)),
        )

        u = self._call_at(g, self.x0, self._resolve_sample("inner", self.draw_inner(0, decay=1.0)))
        if not torch.is_tensor(u):
            raise InputError(f"g must return a tensor, not {type(u).__name__}")
        value = f(u, self.y0, self._resolve_sample("outer", self.draw_outer(0)))
        if not torch.is_tensor(value) or value.numel() != 1:
            raise InputError("f must return a tensor with one element: average over its sample")
        self.u_shape = u.shape
        self.jacobian_entries = u.numel() * x0.numel()

    def start(self) -> tuple[Tensor, Tensor | None]:
        y = None if self.y0 is None else self.y_set.project(self.y0.reshape(1, -1))
        return self.x_set.project(self.x0.reshape(1, -1)), y

    def draw_inner(self, t: int, decay: float) -> Any:
        return self.draw_sample("inner", t)

    def draw_outer(self, t: int) -> Any:
        return self.draw_sample("outer", t)

    def inner(self, x: Tensor, xi: Any, role: Role) -> tuple[Tensor, Tensor]:
        if self.u_shape.numel() <= _MAX_LOOPED_OUTPUTS:
            g, (jacobian,) = _differentiate(lambda point: self._evaluate_g(point, xi), x[0])
            return g[None], jacobian[None]

        def evaluate_with_aux(point: Tensor) -> tuple[Tensor, Tensor]:
            g = self._evaluate_g(point, xi)
            return g, g

        jacobian, g = torch.func.jacrev(evaluate_with_aux, has_aux=True)(x[0])
        return g.detach()[None], jacobian.detach()[None]

    def outer(
        self, u: Tensor, y: Tensor | None, zeta: Any, role: Role
    ) -> tuple[Tensor, Tensor | None]:
        if y is None:
            _, (q,) = _differentiate(partial(self.evaluate_f, y=None, zeta=zeta), u[0])
            return q, None
        _, (q, w) = _differentiate(partial(self.evaluate_f, zeta=zeta), u[0], y[0])
        return q, w

    def regularised(self, x: Tensor, v: Tensor) -> Tensor:
        if self.regulariser is None:
            return v
        _, (gradient,) = _differentiate(self.evaluate_regulariser, x[0])
        return v + gradient

    def value(self, x: Tensor, j: Tensor) -> Tensor:
        return self._evaluate_g(x[0], j).detach()[None]

    def pullback(self, x: Tensor, j: Tensor, q: Tensor) -> Tensor:
        return torch.func.grad(lambda point: self._evaluate_g(point, j) @ q[0])(x[0]).detach()[None]

    def compute_paired_gradient(self, x: Tensor, u: Tensor, i: Tensor, j: Tensor) -> Tensor:
        def compute_gradient(outer_indices: Tensor, inner_indices: Tensor) -> Tensor:
            q = torch.func.grad(self.evaluate_f)(u, None, outer_indices).detach()
            return self.pullback(x, inner_indices, q)

        if self.sources["outer"] is None:  # There is one F, so all pairs share its gradient.
            return compute_gradient(i, j)
        return torch.func.vmap(compute_gradient)(i.T[..., None], j.T[..., None]).mean(0)

    def evaluate_f(self, u: Tensor, y: Tensor | None, zeta: Any) -> Tensor:
        """Return the scalar f(u, y; ζ), for flat ``u`` and ``y``."""
        dual = None if y is None or self.y0 is None else y.view(self.y0.shape)
        return self.f(u.view(self.u_shape), dual, self._resolve_sample("outer", zeta)).sum()

    def evaluate_regulariser(self, x: Tensor) -> Tensor:
        """Return the scalar r(x), for a flat ``x``."""
        return x.new_zeros(()) if self.regulariser is None else self._call_at(self.regulariser, x)

    def export_point(self, x: Tensor) -> Tensor | nn.Module:
        """Return a flat ``x`` in the shape of ``x0``, or the module with ``x`` copied in."""
        return x.view(self.x0.shape) if self._module is None else self._module.assign(x)

    def _call_at(self, function: Callable[..., Tensor], x: Tensor, *arguments: Any) -> Tensor:
        """Call ``function`` with a flat ``x`` in the user's form, followed by ``arguments``."""
        if self._module is None:
            return function(x.view(self.x0.shape), *arguments)
        parameters = self._module.unflatten(x)
        return torch.func.functional_call(self._module, parameters, (function, *arguments))

    def _evaluate_g(self, flat_x: Tensor, xi: Any) -> Tensor:
        g = self._call_at(self.g, flat_x, self._resolve_sample("inner", xi))
        if g.shape != self.u_shape:
            raise InputError(
                f"g's shape changes with its sample, from {tuple(self.u_shape)} to "
                f"{tuple(g.shape)}: average over the sample's rows"
            )
        return g.reshape(-1)

    def draw_sample(self, stream: str, t: int) -> Any:
        """Return row indices for a source of rows, and the sample itself for any other source."""
        source = self.sources[stream]
        if source is None:
            return None
        if not callable(source):
            row_count = self.inner_terms if stream == "inner" else self.outer_terms
            return self.draws.integers(stream, t, row_count, self.batch_size)
        generator = torch.Generator(self.x0.device)
        return source(generator.manual_seed(derive_torch_seed(self.seed, stream, t)))

    def _resolve_sample(self, stream: str, sample: Any) -> Any:
        """Convert row indices or a drawn sample to the argument that g or f receives."""
        source = self.sources[stream]
        if source is None:
            return None
        return sample if callable(source) else tree_map(itemgetter(sample[0]), source)


class _ModuleVariable(nn.Module):
    """A module whose trainable parameters are x. ``forward`` passes it to a user's function."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module
        self.trainable = get_trainable_parameters(self)
        if not self.trainable:
            raise InputError("x0 has no parameter with requires_grad=True")
        for name, layer in module.named_modules():
            if layer.training and isinstance(layer, _BatchNorm | _DropoutNd):
                raise InputError(
                    f"g must depend only on x and its sample, but x0's layer {name!r} is a "
                    f"{type(layer).__name__} in training mode: call x0.eval()"
                )

    def forward(self, function: Callable[..., Tensor], *arguments: Any) -> Tensor:
        return function(self.module, *arguments)

    def flatten(self) -> Tensor:
        return torch.cat([parameter.reshape(-1) for parameter in self.trainable.values()])

    def unflatten(self, x: Tensor) -> dict[str, Tensor]:
        parts = x.reshape(-1).split([parameter.numel() for parameter in self.trainable.values()])
        pairs = zip(self.trainable.items(), parts, strict=True)
        return {name: part.view(p.shape).to(p.dtype) for (name, p), part in pairs}

    @torch.no_grad()
    def assign(self, x: Tensor) -> nn.Module:
        for name, value in self.unflatten(x).items():
            self.trainable[name].copy_(value)
        return self.module


@torch.inference_mode(False)
@torch.enable_grad()
def _differentiate(function: Callable[..., Tensor], *points: Tensor) -> tuple[Tensor, list[Tensor]]:
    """Return the value of ``function``, and its (outputs, len(point)) Jacobian for each point.

    On a small problem, ``torch.func`` would spend most of a step outside the user's functions.
    """
    leaves = [point.detach().clone().requires_grad_() for point in points]
    value = function(*leaves)
    if not value.requires_grad:
        return value, [point.new_zeros(value.numel(), len(point)) for point in points]
    rows = [
        torch.autograd.grad(output, leaves, retain_graph=True, materialize_grads=True)
        for output in (value.unbind() if value.ndim else [value])
    ]
    return value.detach(), [torch.stack(gradients) for gradients in zip(*rows, strict=True)]


def _validate_initial_point(name: str, point: Tensor) -> Tensor:
    if not (torch.is_tensor(point) and point.is_floating_point() and point.isfinite().all()):
        raise InputError(f"{name} must be a finite floating-point tensor")
    return point.detach()


def _count_terms(name: str, source: SampleSource) -> int:
    """Return the number of terms in the sum that ``source`` defines: its rows, or else 1."""
    if source is None or callable(source):
        return 1
    leaves = tree_leaves(source)
    lengths = [len(leaf) if torch.is_tensor(leaf) and leaf.ndim else 0 for leaf in leaves]
    if not lengths or 0 in lengths:
        raise InputError(
            f"{name} must be a tensor with rows, a tuple or dict of those, a function or None"
        )
    if len(set(lengths)) > 1:
        raise InputError(f"the tensors of {name} must have equal lengths, not {lengths}")
    return lengths[0]
