"""The losses of deep AUC: cross-entropy for the inner step, and the AUC margin loss f.

Logits are (runs, batch, outputs). Labels are (batch, outputs) or have the logits' shape, and may
lie between 0 and 1. A loss is a sum over the batch.
"""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from nstorm.constraints import Box


@dataclass(frozen=True)
class AUCLosses:
    """Both losses, with gradients in closed form. With s = sigmoid(logit), f's terms are::

        (1−p)(s−a)²·1₊ + p(s−b)²·1₋ + 2y(p(1−p)·margin + p·s·1₋ − (1−p)·s·1₊) − p(1−p)y²

    Autograd would launch several times as many kernels, which matters beside a ResNet20 pass on a
    GPU. The auxiliary variables are (runs, 2·outputs), every a and then every b. The dual y is
    (runs, outputs).

    Attributes:
        positive_rates: p for each output: the share of positives that batches are drawn with.
            This class has one output.
        margin: The target gap between the classes' mean scores.
        rescale: Whether f is divided by p(1−p).
    """

    positive_rates: tuple[float, ...]
    margin: float
    rescale: bool

    dual_set: ClassVar[Box] = Box(low=0)

    @property
    def output_count(self) -> int:
        """The number of logits for each row."""
        return len(self.positive_rates)

    @property
    def margin_divisor(self) -> float:
        """The constant by which the caller must divide the margin loss and its gradients."""
        (p,) = self.positive_rates
        return p * (1 - p) if self.rescale else 1

    def create_variables(self, theta: Tensor) -> tuple[Tensor, Tensor]:
        """Return the initial auxiliary variables and dual for the (runs, parameters) ``theta``.

        An untrained network scores both classes near 1/2, where the optimal y is the margin.
        """
        auxiliary = theta.new_full((len(theta), 2 * self.output_count), 0.5)
        return auxiliary, theta.new_full((len(theta), self.output_count), self.margin)

    def compute_cross_entropy(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Return the (runs,) binary cross-entropy."""
        return _sum_batch(_compute_cross_entropy_terms(logits, labels)).sum(1)

    def differentiate_cross_entropy(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Return the gradient of ``compute_cross_entropy`` in the logits."""
        return logits.sigmoid() - labels.to(logits.dtype)

    def compute_margin_loss(
        self, logits: Tensor, labels: Tensor, auxiliary: Tensor, y: Tensor
    ) -> Tensor:
        """Return the (runs,) margin loss."""
        return _sum_batch(self._compute_margin_terms(logits, labels, auxiliary, y)).sum(1)

    def differentiate_margin_loss(
        self, logits: Tensor, labels: Tensor, auxiliary: Tensor, y: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the margin loss's gradients in ``logits``, ``auxiliary`` and ``y``."""
        (p,) = self.positive_rates
        scores = logits.sigmoid()
        a, b = auxiliary[:, None].chunk(2, dim=2)
        labels = labels.to(logits.dtype)
        positive_weight = labels * (2 * (1 - p))
        negative_weight = (1 - labels) * (2 * p)
        weight_gap = negative_weight - positive_weight
        a_terms = positive_weight * (a - scores)
        b_terms = negative_weight * (b - scores)
        sums = _sum_batch(torch.cat([a_terms, b_terms, weight_gap * scores], dim=2))
        auxiliary_gradient, score_gap = sums.split(2, dim=1)
        y_gradient = score_gap.add(self.margin - y, alpha=2 * logits.shape[1] * (p * (1 - p)))
        score_gradient = weight_gap * y[:, None] - a_terms - b_terms
        return score_gradient * scores * (1 - scores), auxiliary_gradient, y_gradient

    def _compute_margin_terms(
        self, logits: Tensor, labels: Tensor, auxiliary: Tensor, y: Tensor
    ) -> Tensor:
        p = logits.new_tensor(self.positive_rates)
        scores = logits.sigmoid()
        labels = labels.to(logits.dtype)
        a, b = auxiliary[:, None].chunk(2, dim=2)
        y = y[:, None]
        return (
            labels * (1 - p) * ((scores - a).square() - 2 * y * scores)
            + (1 - labels) * p * ((scores - b).square() + 2 * y * scores)
            + p * (1 - p) * y * (2 * self.margin - y)
        )


class MultiLabelLosses(AUCLosses):
    """The mean of each loss over several outputs. A label of NaN is missing, and contributes 0."""

    @property
    def margin_divisor(self) -> float:
        return 1  # Each output has its own, which compute_margin_loss applies.

    def compute_cross_entropy(self, logits: Tensor, labels: Tensor) -> Tensor:
        return _reduce_observed(_compute_cross_entropy_terms(logits, labels.nan_to_num()), labels)

    def differentiate_cross_entropy(self, logits: Tensor, labels: Tensor) -> Tensor:
        gradient = super().differentiate_cross_entropy(logits, labels)
        return gradient.masked_fill(labels.isnan(), 0) / self.output_count

    def compute_margin_loss(
        self, logits: Tensor, labels: Tensor, auxiliary: Tensor, y: Tensor
    ) -> Tensor:
        terms = self._compute_margin_terms(logits, labels.nan_to_num(), auxiliary, y)
        p = logits.new_tensor(self.positive_rates)
        return _reduce_observed(terms / (p * (1 - p)) if self.rescale else terms, labels)

    def differentiate_margin_loss(
        self, logits: Tensor, labels: Tensor, auxiliary: Tensor, y: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        return torch.func.grad(
            lambda *arguments: self.compute_margin_loss(*arguments).sum(), argnums=(0, 2, 3)
        )(logits, labels, auxiliary, y)


def create_losses(positive_rates: tuple[float, ...], margin: float, *, rescale: bool) -> AUCLosses:
    """Return the losses for one output, or for several, with these attributes of ``AUCLosses``."""
    losses_class = AUCLosses if len(positive_rates) == 1 else MultiLabelLosses
    return losses_class(positive_rates, margin, rescale)


def _compute_cross_entropy_terms(logits: Tensor, labels: Tensor) -> Tensor:
    targets = labels.to(logits.dtype).expand_as(logits)
    return binary_cross_entropy_with_logits(logits, targets, reduction="none")


def _reduce_observed(terms: Tensor, labels: Tensor) -> Tensor:
    return _sum_batch(terms.masked_fill(labels.isnan(), 0)).mean(1)


def _sum_batch(terms: Tensor) -> Tensor:
    """Sum over axis 1, one run at a time so that rounding does not depend on the run count."""
    return torch.stack([run_terms.sum(0) for run_terms in terms])
