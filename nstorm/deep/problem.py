"""Deep AUC maximisation as a compositional minimax problem, for any network and batch source."""

from abc import abstractmethod
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from nstorm.config.settings import NonNegative, Positive, Settings, UnitFraction, unhashed_default
from nstorm.deep.cuda_graphs import wrap_in_cuda_graph
from nstorm.deep.flat_module import FlatModule
from nstorm.deep.inner_optimisers import INNER_OPTIMISERS, InnerOptimiserName
from nstorm.deep.losses import create_losses
from nstorm.problem import Problem, Role, State, Traits

TRAITS = Traits(dual=True, stochastic_outer=True, inner_is_step=True)


class Objective(Settings):
    """The settings of g, f and r. ``conf/task/auc.yaml`` describes each."""

    inner_optimiser: InnerOptimiserName
    inner_lr: NonNegative
    inner_momentum: UnitFraction
    inner_weight_decay: NonNegative
    weight_decay: NonNegative
    margin: Positive
    rescale_loss: bool
    max_grad_norm: Positive | None = unhashed_default(None)


class Batch(NamedTuple):
    """One batch for each run.

    Attributes:
        inputs: The network's argument after augmentation, with a leading run axis on each tensor.
        labels: (runs, batch, outputs), from 0 to 1.
        seed: The seed of the dropout masks.
    """

    inputs: Any
    labels: Tensor
    seed: int


class InnerSample(NamedTuple):
    """ξ. It holds the inner optimiser's velocity, which both points of a difference share."""

    batch: Batch
    lr: float
    velocity: Tensor


class DeepAUC(Problem):
    """x = (θ, a, b), g(x) = (θ − α·∇CE(θ), a, b) and f is the AUC margin loss.

    The Hessian is dropped, so the Jacobian is the identity.

    Args:
        network: The function of θ.
        objective: The settings.
        positive_rates: For each output, the share of positives that batches are drawn with.

    Attributes:
        velocity: The inner optimiser's state, with the run axis first.
        lr_scales: A factor on ``inner_lr`` for each entry of x, or None.
        weight_decay_scales: A factor on the optimiser's weight decay for each entry of θ, or None.
    """

    traits = TRAITS
    lr_scales: Tensor | None = None
    weight_decay_scales: Tensor | None = None

    def __init__(self, network: FlatModule, objective: Objective, *positive_rates: float) -> None:
        self.network = network
        self.objective = objective
        self.losses = create_losses(
            positive_rates, objective.margin, rescale=objective.rescale_loss
        )
        self.y_set = self.losses.dual_set
        self.optimiser = INNER_OPTIMISERS[objective.inner_optimiser](
            objective.inner_momentum, objective.inner_weight_decay, network.shapes
        )
        theta = network.flatten()
        self.velocity = self.optimiser.create_velocity(theta)
        self._parameter_count = theta.shape[1]
        self._gradient_mask = torch.ones_like(theta)
        self._last_inner_pass: tuple[Tensor, Tensor] | None = None
        self._run_inner = wrap_in_cuda_graph(self._run_inner_pass, enabled=network.use_cuda_graphs)
        self._run_outer = wrap_in_cuda_graph(self._run_outer_pass, enabled=network.use_cuda_graphs)

    @abstractmethod
    def get_batch(self, stream: str, t: int) -> Batch:
        """Return step ``t``'s batch of the ``inner`` or ``outer`` stream."""

    def reduce_across_ranks(self, value: Tensor) -> Tensor:
        """Return the sum of ``value`` over all processes that share a batch."""
        return value

    def start(self) -> tuple[Tensor, Tensor]:
        theta = self.network.flatten()
        auxiliary, y = self.losses.create_variables(theta)
        return torch.cat([theta, auxiliary], dim=1), y

    def draw_inner(self, t: int, decay: float) -> InnerSample:
        lr = self.objective.inner_lr * decay
        return InnerSample(self.get_batch("inner", t), lr, self.velocity)

    def draw_outer(self, t: int) -> Batch:
        return self.get_batch("outer", t)

    def inner(self, x: Tensor, xi: InnerSample, role: Role) -> tuple[Tensor, None]:
        inputs, labels, seed = xi.batch
        with self.network.seed_dropout(seed):
            direction, velocity, self._gradient_mask, logits = self._run_inner(
                x, xi.velocity, inputs, labels, role is Role.SCORED
            )
        if role is not Role.PREVIOUS:
            self.velocity = velocity
            self._last_inner_pass = logits, labels
        return x.sub(direction, alpha=xi.lr), None

    def outer(self, u: Tensor, y: Tensor | None, zeta: Batch, role: Role) -> tuple[Tensor, Tensor]:
        with self.network.seed_dropout(zeta.seed):
            (gradient,) = self._run_outer(u, y, zeta.inputs, zeta.labels, role is Role.SCORED)
        return gradient[:, : u.shape[1]], gradient[:, u.shape[1] :]

    def regularised(self, x: Tensor, v: Tensor) -> Tensor:
        if not self.objective.weight_decay:
            return v
        mask = self._pad_auxiliary(self._gradient_mask)
        return v.addcmul(x, mask, value=self.objective.weight_decay)

    def get_cross_entropy(self) -> Tensor:
        """Return the (runs,) mean cross-entropy of the last inner step, or zeros before it."""
        if self._last_inner_pass is None:
            return self.velocity.new_zeros(len(self.velocity))
        total = self.losses.compute_cross_entropy(*self._last_inner_pass)
        return self.reduce_across_ranks(total) / self.inner_samples

    def get_scoring_weights(self, state: State) -> Tensor:
        """Return the θ that is scored: that of u if the method estimates it, or else of x."""
        return state.memory.get("u", state.x)[:, : self._parameter_count]

    def differentiate_cross_entropy(
        self, theta: Tensor, inputs: Any, labels: Tensor, *, update_buffers: bool
    ) -> tuple[Tensor, Tensor]:
        """Return the gradient of the mean cross-entropy in ``theta``, and the logits."""
        logits, run_backward = self.network.run_forward(
            theta, inputs, labels.shape[1:], update_buffers=update_buffers
        )
        gradient = run_backward(self.losses.differentiate_cross_entropy(logits, labels))
        return self.reduce_across_ranks(gradient).div_(self.inner_samples), logits

    def differentiate_margin_loss(
        self, u: Tensor, y: Tensor, inputs: Any, labels: Tensor, *, update_buffers: bool
    ) -> Tensor:
        """Return f's gradients in ``u`` and in ``y``, concatenated."""
        theta, auxiliary = u.tensor_split([self._parameter_count], dim=1)
        logits, run_backward = self.network.run_forward(
            theta, inputs, labels.shape[1:], update_buffers=update_buffers
        )
        logit_gradient, *variable_gradients = self.losses.differentiate_margin_loss(
            logits, labels, auxiliary, y
        )
        gradient = torch.cat([run_backward(logit_gradient), *variable_gradients], dim=1)
        divisor = self.outer_samples * self.losses.margin_divisor
        return self.reduce_across_ranks(gradient).div_(divisor)

    def _run_inner_pass(
        self, x: Tensor, velocity: Tensor, inputs: Any, labels: Tensor, update_buffers: bool
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return the direction in x, the new velocity, the gradient mask and the logits."""
        theta = x[:, : self._parameter_count]
        gradient, logits = self.differentiate_cross_entropy(
            theta, inputs, labels, update_buffers=update_buffers
        )
        self._clip_gradient(gradient)
        mask = self.network.compute_gradient_mask(gradient)
        decay_mask = mask if self.weight_decay_scales is None else mask * self.weight_decay_scales
        direction, velocity = self.optimiser.compute_direction(
            theta, gradient, velocity, decay_mask
        )
        direction = self._pad_auxiliary(direction)
        if self.lr_scales is not None:
            direction.mul_(self.lr_scales)
        return direction, velocity, mask, logits

    def _run_outer_pass(
        self, u: Tensor, y: Tensor, inputs: Any, labels: Tensor, update_buffers: bool
    ) -> tuple[Tensor]:
        """Return f's gradients in u and in y, concatenated and clipped."""
        gradient = self.differentiate_margin_loss(
            u, y, inputs, labels, update_buffers=update_buffers
        )
        self._clip_gradient(gradient)
        return (gradient,)

    def _clip_gradient(self, gradient: Tensor) -> None:
        """Scale each run's gradient in θ down to a norm of ``max_grad_norm``, in place."""
        if limit := self.objective.max_grad_norm:
            in_theta = gradient[:, : self._parameter_count]
            in_theta.mul_((limit / in_theta.norm(dim=1, keepdim=True)).clamp_(max=1))

    def _pad_auxiliary(self, values: Tensor) -> Tensor:
        """Extend (runs, parameters) ``values`` with zeros to the shape of x."""
        return pad(values, (0, 2 * self.losses.output_count))
