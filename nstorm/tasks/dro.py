"""``task=dro``: KL-regularised distributionally robust training of an image classifier.

With the cross-entropy ℓ of one image, a temperature T and K groups of images::

    gₖ(x) = E[exp(ℓ(x; ξ)/T) | group k]        r(x) = weight_decay·‖x‖²/2
    f = Σ yₖ·T·log uₖ − μ‖y − 1/K‖², with y on the simplex

The gradient of a minibatch's log-mean-exp is biased: for one image it is that of ℓ itself.
"""

from hashlib import sha256
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from nstorm.config.settings import NonNegativeInt, Positive, PositiveInt
from nstorm.constraints import Simplex
from nstorm.data.splits import ImageData
from nstorm.errors import InputError
from nstorm.problem import Estimates, Role, Traits
from nstorm.rng import create_generator
from nstorm.tasks import reference
from nstorm.tasks.base import Context, Trial
from nstorm.tasks.exact import CertifiedTrial, SmallTask, dot

_MAX_EXPONENT = 100.0
"""Above this, the oracle continues exp by its tangent, so that squared gradients stay finite."""
_MAX_PIXELS = 2_000_000
"""The limit for the training set, because the reference takes thousands of passes over it."""

_optima: dict[tuple[str, str], reference.Optimum] = {}
"""By data checksum and settings. The jobs of a sweep would otherwise each repeat L-BFGS."""


class DRO(SmallTask):
    """The settings of ``task=dro``.

    Attributes:
        by_class: Whether each class is a group. Otherwise K = 1, and there is no dual.
        temperature: T. The objective tends to the mean loss as T grows, and to the largest as T
            falls.
        mu: μ, the weight of the penalty on y.
        weight_decay: The weight of the regulariser.
        hidden_size: The number of tanh units in the network's hidden layer.
        batch_size: The images sampled from each group in a step.
        seed: The seed of the initial weights, which all runs and the reference share.
    """

    by_class: bool
    temperature: Positive
    mu: Positive
    weight_decay: Positive
    hidden_size: PositiveInt
    batch_size: PositiveInt
    seed: NonNegativeInt

    data_kind: ClassVar[str] = "images"

    @property
    def traits(self) -> Traits:
        return Traits(dual=self.by_class, closed_form_dual=True)

    def build(self, context: Context) -> Trial:
        return DROTrial(self, context)


class DROTrial(CertifiedTrial):
    """A network with one hidden layer, on the centred grey pixels of the training set.

    x holds the hidden layer's matrix and then the output layer's, each with its biases last. ξ is
    the inputs, of shape (runs, K, batch, pixels + 1), and their one-hot classes.

    Raises:
        InputError: The training set has too many pixels.
    """

    y_set = Simplex()

    def __init__(self, task: DRO, context: Context) -> None:
        super().__init__(task, context)
        data: ImageData = context.data
        self.task = task
        pixel_count = len(data.train) * data.train.size[0] * data.train.size[1]
        if pixel_count > _MAX_PIXELS:
            raise InputError(
                f"task=dro computes a full-batch optimum, so the training set may have at most "
                f"{_MAX_PIXELS:,} pixels; this dataset has {pixel_count:,}"
            )
        rows = data.train.rows[np.argsort(data.classes[data.train.rows], kind="stable")]
        _, classes, class_sizes = np.unique(
            data.classes[rows], return_inverse=True, return_counts=True
        )
        pixels = data.train.images[rows].mean(-1).reshape(len(rows), -1) / 255
        self.inputs = _append_ones(self.tensor(pixels - pixels.mean(0)))
        self.targets = self.tensor(np.eye(len(class_sizes))[classes])
        self.group_sizes = class_sizes if task.by_class else np.array([len(rows)])
        self.hidden_shape = task.hidden_size, self.inputs.shape[1]
        self.output_shape = len(class_sizes), task.hidden_size + 1
        self.layer_sizes = [int(np.prod(shape)) for shape in (self.hidden_shape, self.output_shape)]
        self.inner_samples = len(self.group_sizes) * task.batch_size
        self.jacobian_entries = len(self.group_sizes) * sum(self.layer_sizes)
        rng = create_generator(task.seed, "dro")
        fan_ins = np.repeat([self.hidden_shape[1], self.output_shape[1]], self.layer_sizes)
        self.initial_x = rng.standard_normal(len(fan_ins)) / np.sqrt(fan_ins)

    def start(self) -> tuple[Tensor, Tensor | None]:
        x = self.repeated(self.initial_x)
        return x, self.compute_best_dual(x) if self.traits.dual else None

    def draw_inner(self, t: int, decay: float) -> tuple[Tensor, Tensor]:
        indices = self.draws.stratified("images", t, self.group_sizes, self.task.batch_size)
        return self.inputs[indices], self.targets[indices]

    def inner(self, x: Tensor, xi: tuple[Tensor, Tensor], role: Role) -> tuple[Tensor, Tensor]:
        """Return each group's mean of exp(ℓ/T), and its gradient by backpropagation."""
        inputs, targets = xi
        hidden_weights, output_weights = x.split(self.layer_sizes, -1)
        hidden_weights = hidden_weights.unflatten(-1, self.hidden_shape)
        output_weights = output_weights.unflatten(-1, self.output_shape)
        activations = _apply_to_groups(inputs, hidden_weights.mT).tanh_()
        features = _append_ones(activations)
        log_probabilities = _apply_to_groups(features, output_weights.mT).log_softmax(-1)
        exponents = dot(log_probabilities, targets) / -self.task.temperature
        clamped_exponents = exponents.clamp(max=_MAX_EXPONENT)
        slopes = clamped_exponents.exp()
        values = slopes * (1 + exponents - clamped_exponents)

        loss_gradients = slopes[..., None] / (self.task.temperature * inputs.shape[-2])
        logit_gradients = (log_probabilities.exp() - targets) * loss_gradients
        hidden_gradients = _apply_to_groups(logit_gradients, output_weights[..., :-1])
        hidden_gradients *= 1 - activations.square()
        gradients = hidden_gradients.mT @ inputs, logit_gradients.mT @ features
        return values.mean(-1), torch.cat([gradient.flatten(-2) for gradient in gradients], -1)

    def outer(
        self, u: Tensor, y: Tensor | None, zeta: object, role: Role
    ) -> tuple[Tensor, Tensor | None]:
        q = self.task.temperature / u.clamp(min=1)  # ℓ ≥ 0 implies g ≥ 1; STORM's u may be lower.
        if y is None:
            return q, None
        return q * y, self._compute_risks(u) - 2 * self.task.mu * (y - 1 / y.shape[-1])

    def maximise_dual(self, u: Tensor) -> Tensor:
        return self.y_set.project(1 / u.shape[-1] + self._compute_risks(u) / (2 * self.task.mu))

    def regularised(self, x: Tensor, v: Tensor) -> Tensor:
        return v + self.task.weight_decay * x

    def exact(self, x: Tensor) -> tuple[Tensor, Tensor]:
        u, jacobian = self._evaluate_training_set(x)
        y = self.maximise_dual(u)
        q, _ = self.outer(u, y, None, Role.PREVIOUS)
        excess = y - 1 / y.shape[-1]
        value = dot(y, self._compute_risks(u)) - self.task.mu * dot(excess, excess)
        penalty = self.task.weight_decay / 2 * dot(x, x)
        return value + penalty, self.regularised(x, (jacobian * q[..., None]).sum(1))

    def compute_exact_estimates(self, x: Tensor, y: Tensor | None) -> Estimates:
        u, jacobian = self._evaluate_training_set(x)
        q, w = self.outer(u, y, None, Role.PREVIOUS)
        return Estimates(x, y, u, (jacobian * q[..., None]).sum(1), w)

    def compute_best_dual(self, x: Tensor) -> Tensor:
        return self.maximise_dual(self._evaluate_training_set(x)[0])

    def search(self, function: reference.SmoothFunction) -> reference.Optimum:
        data = torch.cat([self.inputs, self.targets], 1).cpu().numpy()
        key = sha256(data.tobytes()).hexdigest(), self.task.model_dump_json(exclude={"batch_size"})
        if key not in _optima:
            _optima[key] = reference.find_stationary_point(function, self.initial_x)
        return _optima[key]

    def _compute_risks(self, u: Tensor) -> Tensor:
        """Return each group's T·log u."""
        return self.task.temperature * u.clamp(min=1).log()

    def _evaluate_training_set(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return the exact g(x) and its Jacobian, with the shapes of ``inner``."""
        inputs, targets = (
            part.expand(len(x), 1, -1, -1).split(self.group_sizes.tolist(), 2)
            for part in (self.inputs, self.targets)
        )
        results = [self.inner(x, xi, Role.PREVIOUS) for xi in zip(inputs, targets, strict=True)]
        values, jacobians = zip(*results, strict=True)
        return torch.cat(values, 1), torch.cat(jacobians, 1)


def _apply_to_groups(vectors: Tensor, matrices: Tensor) -> Tensor:
    """Multiply ``vectors``, (runs, K, batch, m), by their run's matrix in (runs, m, n)."""
    return (vectors.flatten(1, 2) @ matrices).unflatten(1, vectors.shape[1:3])


def _append_ones(values: Tensor) -> Tensor:
    """Append a 1 to each vector along the last axis, as the input of a layer's biases."""
    return torch.nn.functional.pad(values, (0, 1), value=1.0)
