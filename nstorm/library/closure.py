"""Deep AUC for an optimiser's closure, which runs the forward and backward passes itself."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from nstorm.deep.flat_module import to_logit_matrix, unwrap_logits
from nstorm.deep.losses import create_losses
from nstorm.deep.problem import Batch, DeepAUC, Objective
from nstorm.errors import InputError
from nstorm.library.collapse import CollapseDetector
from nstorm.library.communicator import Communicator
from nstorm.library.in_place_module import InPlaceModule
from nstorm.library.labels import to_label_matrix
from nstorm.library.model_checks import check_graph_has_no_final_activation
from nstorm.library.settings import parse_positive_rates
from nstorm.rng import copy_to_device, derive_torch_seed

LossFunction = Callable[[Tensor, Tensor], Tensor]
"""Maps (1, batch, outputs) logits and labels to the (1,) sum of a loss over the batch."""


class CompositionalAUCLoss(nn.Module):
    """The loss to use with ``NSTORM``, ``AdaNSTORM``, ``PDSCA`` and ``SCGDA``.

    It is the mean binary cross-entropy, except in those calls of a closure in which the optimiser
    asks for the AUC margin loss. It has no state of its own.

    Args:
        positive_rate: The mean share of positives in a batch; for K labels a row, K such values.

    Raises:
        InputError: A rate is not strictly between 0 and 1.
    """

    def __init__(self, positive_rate: float | Sequence[float]) -> None:
        super().__init__()
        self.positive_rates = parse_positive_rates(positive_rate)
        self.requested_loss: LossFunction | None = None

    def forward(self, logits: Any, labels: Any) -> Tensor:
        """Return the scalar loss, for the outputs and labels that ``AUCTrainer`` accepts.

        Raises:
            InputError: A shape or a label is invalid, or ``logits`` holds probabilities.
        """
        label_matrix = to_label_matrix(labels)
        row_count, output_count = label_matrix.shape
        if output_count != len(self.positive_rates):
            raise InputError(
                f"the labels have {output_count} column(s), so positive_rate needs as many values, "
                f"not {len(self.positive_rates)}"
            )
        logit_matrix = to_logit_matrix(logits, row_count, output_count)
        check_graph_has_no_final_activation(unwrap_logits(logits))
        logit_matrix = logit_matrix.to(torch.promote_types(logit_matrix.dtype, torch.float32))
        compute_loss = (
            self.requested_loss
            or create_losses(self.positive_rates, margin=1, rescale=False).compute_cross_entropy
        )
        targets = copy_to_device(label_matrix, logit_matrix.device)
        return compute_loss(logit_matrix[None], targets[None])[0] / row_count


class ClosureProblem(DeepAUC):
    """Deep AUC whose gradients come from calling ``closure``, so that ξ and ζ are one batch.

    Attributes:
        closure: Computes ``criterion`` on the present batch, and calls ``backward`` on it.
        loss: What ``closure`` last returned for the cross-entropy.
        collapse_detector: Keeps logits from those calls.
    """

    network: InPlaceModule
    outer_samples = 1
    closure: Callable[[], Any]
    loss: Any = None

    def __init__(
        self, network: InPlaceModule, objective: Objective, criterion: CompositionalAUCLoss
    ) -> None:
        super().__init__(network, objective, *criterion.positive_rates)
        self.criterion = criterion
        self.communicator = Communicator(network.device, enabled=True)
        self.collapse_detector = CollapseDetector()

    def get_batch(self, stream: str, t: int) -> Batch:
        seed_stream = f"dropout_{stream}_{self.communicator.rank}"
        return Batch(None, torch.empty(0), derive_torch_seed(0, seed_stream, t))

    def differentiate_cross_entropy(
        self, theta: Tensor, inputs: Any, labels: Tensor, *, update_buffers: bool
    ) -> tuple[Tensor, Tensor]:
        def compute_loss(logits: Tensor, labels: Tensor) -> Tensor:
            self.collapse_detector.observe(logits[0].detach(), labels[0])
            return self.losses.compute_cross_entropy(logits, labels)

        self.loss = self._run_closure(theta, compute_loss)
        return self.network.collect_gradient(), torch.empty(0)

    def differentiate_margin_loss(
        self, u: Tensor, y: Tensor, inputs: Any, labels: Tensor, *, update_buffers: bool
    ) -> Tensor:
        theta, auxiliary = u.tensor_split([sum(self.network.sizes)], dim=1)
        variables = torch.cat([auxiliary, y], dim=1).requires_grad_()

        def compute_loss(logits: Tensor, labels: Tensor) -> Tensor:
            auxiliary_and_y = variables.tensor_split([auxiliary.shape[1]], dim=1)
            loss = self.losses.compute_margin_loss(logits, labels, *auxiliary_and_y)
            return loss / self.losses.margin_divisor

        self._run_closure(theta, compute_loss)
        if variables.grad is None:
            raise InputError(
                "the closure must compute the optimiser's CompositionalAUCLoss and call backward()"
            )
        # DistributedDataParallel has averaged the parameters' gradients, but not these.
        gradient = self.communicator.all_reduce(variables.grad) / self.communicator.world_size
        return torch.cat([self.network.collect_gradient(), gradient], dim=1)

    def _run_closure(self, theta: Tensor, loss_function: LossFunction) -> Any:
        self.network.assign(theta)
        torch.clear_autocast_cache()
        self.criterion.requested_loss = loss_function
        try:
            with torch.enable_grad():
                return self.closure()
        finally:
            self.criterion.requested_loss = None
