"""The single-loop methods for deep AUC, as ``torch.optim.Optimizer`` classes."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.optim.optimizer import ParamsT
from torch.utils._pytree import tree_map_only

from nstorm.errors import InputError
from nstorm.library import collapse
from nstorm.library.closure import ClosureProblem, CompositionalAUCLoss
from nstorm.library.in_place_module import InPlaceModule
from nstorm.library.model_checks import get_device
from nstorm.library.settings import apply_parameter_settings, resolve_settings
from nstorm.methods import Method
from nstorm.problem import State

_STATE_KEY = "nstorm"
"""``load_state_dict`` would cast a state stored under a parameter to that parameter's dtype."""
_REPLACED_SETTINGS = {
    "inner_lr": "lr",
    "inner_momentum": "momentum",
    "inner_weight_decay": "weight_decay",
    "schedule": "a torch.optim.lr_scheduler",
    "warmup": "a torch.optim.lr_scheduler",
}


class SingleLoopOptimizer(torch.optim.Optimizer):
    """Takes the step of ``AUCTrainer``'s method of the same name, by calling a closure.

    The closure must compute ``criterion`` on one batch, call ``backward`` and return the loss. A
    step calls it twice, or four times for the STORM methods, with different parameter values.

    >>> import torch, nstorm
    >>> x, model = torch.randn(256, 4), torch.nn.Linear(4, 1)
    >>> criterion = nstorm.CompositionalAUCLoss(positive_rate=0.16)
    >>> optimizer = nstorm.NSTORM(model.parameters(), criterion, lr=0.1)
    >>> def closure():
    ...     loss = criterion(model(x), x[:, 0] > 1)
    ...     loss.backward()
    ...     return loss
    >>> losses = [optimizer.step(closure) for _ in range(30)]
    >>> nstorm.auc(model(x), x[:, 0] > 1) > 0.95
    True

    Args:
        params: Parameters, or groups of them with their own ``lr`` and ``weight_decay``.
        criterion: The loss that the closure computes.
        lr: The learning rate of the inner step. A group's ``lr`` scales γ in proportion.
        momentum: The inner optimiser's momentum, which is β₁ for AdamW.
        weight_decay: The inner optimiser's weight decay.
        settings: As for ``AUCTrainer``, such as ``gamma``, ``margin`` and ``inner_optimiser``.

    Raises:
        InputError: An argument is invalid.
    """

    method_name: ClassVar[str]
    state: Any

    def __init__(
        self,
        params: ParamsT,
        criterion: CompositionalAUCLoss,
        lr: float = 1e-3,
        *,
        momentum: float = 0.9,
        weight_decay: float = 1e-2,
        **settings: Any,
    ) -> None:
        if not isinstance(criterion, CompositionalAUCLoss):
            raise InputError(f"criterion must be a CompositionalAUCLoss, not {criterion!r}")
        if not lr > 0:
            raise InputError(f"lr must be positive, not {lr}")
        for key in settings.keys() & _REPLACED_SETTINGS:
            raise InputError(f"{key} is not a setting here: use {_REPLACED_SETTINGS[key]}")
        defaults = {"lr": lr, "momentum": momentum, "weight_decay": weight_decay}
        settings |= {f"inner_{key}": value for key, value in defaults.items()}
        self.method, self.objective = resolve_settings(
            self.method_name, settings | {"schedule": "constant", "warmup": 0}
        )
        self.criterion = criterion
        self._problem: ClosureProblem | None = None
        self._layout: list[tuple[int, torch.device, torch.dtype]] = []
        super().__init__(params, defaults)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update the parameters, and return the closure's cross-entropy before the update.

        If this raises, the parameters and the state are unchanged.

        Raises:
            InputError: There is no closure, there are gradients from outside it, or the set of
                trainable parameters has changed.
            FloatingPointError: A value is not finite, or the scores have collapsed to a constant.
        """
        if closure is None:
            raise InputError(
                f"{type(self).__name__}.step needs a closure. A float16 GradScaler passes none: "
                "use bfloat16"
            )
        groups = {
            p: group for group in self.param_groups for p in group["params"] if p.requires_grad
        }
        if any(parameter.grad is not None for parameter in groups):
            raise InputError(
                "the parameters have gradients from outside the closure, which would be lost: "
                "gradient accumulation is not supported, so use a larger batch"
            )
        problem = self._prepare_problem(list(groups))
        method = self._apply_groups(problem, list(groups.values()))
        problem.closure = closure
        weights = problem.network.flatten()
        try:
            state = method.step(problem, self._load_state(problem, weights), steps=1)
            if not state.is_finite().all():
                raise FloatingPointError(
                    f"step {state.t} gave values that are not finite: check the inputs for NaN, "
                    "or lower lr"
                )
            if state.t % collapse.CHECK_INTERVAL == 0 and problem.collapse_detector.has_collapsed(
                problem.communicator, lambda logits: logits
            ):
                raise collapse.create_collapse_error(state.t, "lr")
            weights = problem.get_scoring_weights(state)
        finally:
            problem.network.assign(weights)
            torch.clear_autocast_cache()
            self.zero_grad()
        self.state[_STATE_KEY] = vars(state) | {"velocity": problem.velocity}
        return problem.loss

    def _prepare_problem(self, parameters: list[Tensor]) -> ClosureProblem:
        """Return the problem of ``parameters``, which may have moved since the last step."""
        layout = [(id(p), p.device, p.dtype) for p in parameters]
        if self._problem is None or layout != self._layout:
            module = nn.ParameterList(parameters)
            get_device(module)
            self._problem = ClosureProblem(InPlaceModule([module]), self.objective, self.criterion)
            self._layout = layout
        return self._problem

    def _apply_groups(self, problem: ClosureProblem, groups: list[dict[str, Any]]) -> Method:
        """Apply the present settings of each parameter's group, and return the method to use."""
        momenta = {group["momentum"] for group in groups}
        if len(momenta) > 1:
            raise InputError(f"all groups must have the same momentum, not {sorted(momenta)}")
        problem.optimiser = replace(problem.optimiser, momentum=momenta.pop())
        rates = [float(group["lr"]) for group in groups]
        problem.step_scale = max(rates) / self.objective.inner_lr
        return apply_parameter_settings(
            problem,
            problem.network,
            self.method,
            lr_scales=[rate / max(rates) if max(rates) else 1 for rate in rates],
            weight_decays=[group["weight_decay"] for group in groups],
        )

    def _load_state(self, problem: ClosureProblem, weights: Tensor) -> State:
        """Return the last step's state, on the device and in the dtype of ``weights``."""
        if _STATE_KEY not in self.state:
            problem.velocity = problem.optimiser.create_velocity(weights)
            return self.method.start(problem)
        fields = tree_map_only(Tensor, lambda tensor: tensor.to(weights), self.state[_STATE_KEY])
        velocity = fields.pop("velocity")
        if velocity.shape != problem.velocity.shape:
            raise InputError(
                "the state is for other trainable parameters or another inner_optimiser: create a "
                "new optimiser"
            )
        problem.velocity = velocity
        return State(**fields)


class SCGDA(SingleLoopOptimizer):
    """A moving average of the inner step, and plain samples of the AUC loss's gradients."""

    method_name = "scgda"


class PDSCA(SingleLoopOptimizer):
    """SCGDA with a moving average of the AUC loss's gradient."""

    method_name = "pdsca"


class NSTORM(SingleLoopOptimizer):
    """STORM estimates of the inner step and of the AUC loss's gradients."""

    method_name = "nstorm"


class AdaNSTORM(SingleLoopOptimizer):
    """NSTORM with adaptive step sizes for the AUC loss."""

    method_name = "ada_nstorm"
