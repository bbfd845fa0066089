"""Train any ``torch.nn.Module`` for AUC from the user's own loop."""

import copy
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from nstorm.config.settings import NonNegativeInt, PositiveInt, Settings
from nstorm.deep.flat_module import get_trainable_parameters, to_logit_matrix, unwrap_logits
from nstorm.errors import InputError
from nstorm.hardware import Precision
from nstorm.kernels.dispatch import select_backend
from nstorm.library import collapse
from nstorm.library import settings as defaults
from nstorm.library.batch_split import ExternalBatchProblem
from nstorm.library.communicator import Communicator
from nstorm.library.in_place_module import InPlaceModule
from nstorm.library.input_scales import (
    ColumnScales,
    beats_constant_prediction,
    measure_column_scales,
)
from nstorm.library.inputs import call_model, count_rows, move_to_device
from nstorm.library.labels import Average, auc, to_label_matrix
from nstorm.library.learning_rates import choose_learning_rates
from nstorm.library.model_checks import (
    check_model_output,
    get_device,
    initialise_lazy_layers,
    use_evaluation_mode,
)
from nstorm.library.step_contexts import configure_passes, undo_on_error
from nstorm.library.trainer_state import (
    FORMAT_VERSION,
    check_model_matches,
    check_settings_match,
    list_settings,
    migrate_state_dict,
)
from nstorm.methods import Method
from nstorm.problem import State


class _Options(Settings):
    steps: PositiveInt
    precision: Precision
    seed: NonNegativeInt


class AUCTrainer:
    """Optimises a model that returns logits. After every step it holds the weights to score with.

    >>> import torch, nstorm
    >>> x, model = torch.randn(256, 4), torch.nn.Linear(4, 1)
    >>> y = x[:, 0] > 1
    >>> trainer = nstorm.AUCTrainer(model, steps=50, positive_rate=0.16)
    >>> for _ in range(50):
    ...     loss = trainer.step(x, y)
    >>> trainer.auc([(x, y)]) > 0.95
    True

    Args:
        model: Returns logits of shape (N,), (N, 1) or, from a two-class head, (N, 2); for K labels
            a row, (N, K). They may be the ``logits`` entry of a mapping.
        method: A name such as ``nstorm`` or ``ce``, a ``Method``, or None for the default.
        steps: The number of calls to ``step``, which the schedule spans.
        positive_rate: The mean share of positives in a batch: one number, or one for each label.
        param_groups: Dicts of ``params`` and their ``lr`` or ``weight_decay``, as in torch.
        precision: ``auto`` uses bfloat16 under autocast, and for convolutions where it is faster.
        compile: Whether passes go through ``torch.compile``.
        distributed: Whether to join the default process group, if there is one.
        seed: The seed of the dropout masks.
        settings: The method's keys, such as ``gamma`` and ``schedule``, and the objective's, such
            as ``inner_optimiser``, ``inner_lr`` and ``max_grad_norm``.

    Raises:
        InputError: An argument is invalid.
    """

    def __init__(
        self,
        model: nn.Module,
        method: str | Method | None = None,
        *,
        steps: int,
        positive_rate: float | Sequence[float],
        param_groups: Iterable[Mapping[str, Any]] = (),
        precision: Precision = "auto",
        compile: bool = False,
        distributed: bool = True,
        seed: int = 0,
        **settings: Any,
    ) -> None:
        if isinstance(model, nn.parallel.DistributedDataParallel | nn.DataParallel):
            raise InputError("pass the plain model; AUCTrainer shares the work among ranks itself")
        self.model = model
        self.method, self.objective = defaults.resolve_settings(
            method or defaults.DEFAULT_METHOD, settings
        )
        self._given_method = method
        self._given_settings = settings
        self._group_settings = defaults.parse_parameter_groups(model, param_groups)
        self._parameter_settings: defaults.ParameterSettings | None = None
        self._options = _Options.parse({"steps": steps, "precision": precision, "seed": seed})
        self._positive_rates = defaults.parse_positive_rates(positive_rate)
        self._compile = compile
        self._distributed = distributed
        self._state: State | None = None
        self._layout: list[tuple[str, int, torch.device, torch.dtype]] = []
        self._collapse_detector = collapse.CollapseDetector()

    @property
    def steps_taken(self) -> int:
        """The number of completed steps."""
        return self._state.t if self._state else 0

    @property
    def learning_rates(self) -> dict[str, float]:
        """The peak learning rate of each trainable parameter's inner step, by name."""
        return {name: row["lr"] for name, row in self._resolve_parameter_settings().items()}

    def step(self, inputs: Any, labels: Any) -> float:
        """Update the model, and return its cross-entropy before the update.

        If this raises, nothing has changed.

        Args:
            inputs: A tensor, or any nested tuples, lists and mappings, for the model.
            labels: 0/1, -1/1 or booleans, of shape (N,) or (N, K). With K > 1, NaN is missing.

        Raises:
            InputError: The batch or the model cannot be used, or all steps are taken.
            FloatingPointError: A value is not finite, or the scores have collapsed to a constant.
        """
        if self.steps_taken >= self._options.steps:
            raise InputError(f"the schedule has ended: all steps={self._options.steps} are taken")
        label_matrix = to_label_matrix(labels)
        if not len(label_matrix):
            raise InputError("the batch has no labels")
        inputs = move_to_device(inputs, get_device(self.model))
        if self._state is None:
            initialise_lazy_layers(self.model, inputs)
        state = self._prepare_state(label_matrix.shape[1])
        problem = self._problem
        problem.split_batch(inputs, label_matrix, draws_outer=self.method.draws_outer)
        with (
            undo_on_error(self.model, problem, state),
            configure_passes(self.model, self._network, self._options.precision),
        ):
            if self._state is None:
                with self._network.create_autocast(), self._network.seed_dropout(0):
                    logits = check_model_output(self.model, inputs, label_matrix.shape)
                    if self._uses_default_rates():
                        state = self._adapt_to_input_scales(state, inputs, logits, label_matrix)
            state = self._scaled_method.step(problem, state, self._options.steps)
            loss = problem.get_cross_entropy().item()
            if not (math.isfinite(loss) and state.is_finite().all()):
                raise FloatingPointError(
                    f"step {state.t} gave values that are not finite: check the inputs for NaN, "
                    "or lower inner_lr"
                )
            self._network.assign(problem.get_scoring_weights(state))
            problem.communicator.broadcast(self.model.buffers())
            self._collapse_detector.observe(inputs, label_matrix)
            if state.t % collapse.CHECK_INTERVAL == 0 or state.t == self._options.steps:
                self._check_for_collapse(state.t, label_matrix.shape[1])
        self._state = state
        return loss

    def scores(self, inputs: Any) -> Tensor:
        """Return the (N,) logits of ``inputs``, or (N, K) for K labels, in evaluation mode.

        Raises:
            InputError: The model's output has another shape.
        """
        output_count = self._problem.losses.output_count if self._state else None
        logits = self._compute_logits(inputs, output_count)
        return logits[:, 0] if logits.shape[1] == 1 else logits

    def auc(self, batches: Iterable[Any], average: Average = "macro") -> Any:
        """Return ``nstorm.auc`` of all (inputs, labels) ``batches`` together, over all ranks.

        Raises:
            InputError: There is no batch, a batch is invalid, or a class is absent.
            FloatingPointError: Training has left all scores equal.
        """
        pairs = []
        for inputs, labels in batches:
            label_matrix = to_label_matrix(labels)
            logits = self._compute_logits(inputs, label_matrix.shape[1])
            if len(logits) != len(label_matrix):
                raise InputError(f"a batch has {len(logits)} rows and {len(label_matrix)} labels")
            pairs.append((logits.cpu().double().numpy(), label_matrix))
        communicator = Communicator(get_device(self.model), enabled=self._distributed)
        pairs = [pair for rank_pairs in communicator.all_gather(pairs) for pair in rank_pairs]
        if not pairs:
            raise InputError("there are no batches to score")
        scores, labels = map(np.concatenate, zip(*pairs, strict=True))
        result = auc(scores, labels, average)
        if self._state and len(scores) >= collapse.MIN_ROW_COUNT and (scores == scores[0]).all():
            raise collapse.create_collapse_error(self.steps_taken, "inner_lr")
        return result

    def state_dict(self) -> dict[str, Any]:
        """Return a copy of all that resuming needs, with the model. ``weights_only`` loads it."""
        content = {
            "format_version": FORMAT_VERSION,
            "settings": list_settings(self.method, self.objective, self._positive_rates),
            "parameter_settings": self._parameter_settings,
            "trainable": list(get_trainable_parameters(self.model)),
            "model": dict(self.model.state_dict()),
            "state": vars(self._state) if self._state else None,
            "velocity": self._problem.velocity[0] if self._state else None,
        }
        return copy.deepcopy(content)

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        """Restore the model and the progress, and every setting that this trainer was not given.

        Raises:
            InputError: ``saved`` is for another model, or contradicts the given ``method``,
                ``inner_optimiser``, ``margin`` or ``positive_rate``.
        """
        given = self._given_settings
        saved = migrate_state_dict(saved, given.get("inner_optimiser"))
        current = list_settings(self.method, self.objective, self._positive_rates)
        given_keys = {*given, "positive_rate", *(["method"] if self._given_method else [])}
        check_settings_match(saved, {key: current[key] for key in given_keys & current.keys()})
        check_model_matches(saved, self.model)
        self.method, self.objective = defaults.resolve_saved_settings(
            self._given_method, given, saved["settings"]
        )
        self.model.load_state_dict(saved["model"])
        self._parameter_settings = saved["parameter_settings"]
        self._state = None
        if saved["state"]:
            state = State(**saved["state"])
            self._create_problem(saved["state"]["y"].shape[1])
            self._adopt_state(state, saved["velocity"][None])

    def _uses_default_rates(self) -> bool:
        return self.objective.inner_optimiser == "adamw" and "inner_lr" not in self._given_settings

    def _resolve_parameter_settings(self) -> defaults.ParameterSettings:
        """Combine, in increasing priority, saved or default values, arguments and groups."""
        given = self._given_settings
        if self._parameter_settings is None and self._uses_default_rates():
            rates = choose_learning_rates(self.model, self._options.steps)
            stored = {name: {"lr": rate} for name, rate in rates.items()}
            self.method, self.objective = defaults.resolve_settings(
                self._given_method or self.method.name, given | {"inner_lr": max(rates.values())}
            )
        else:
            stored = self._parameter_settings or {}
        common = {"lr": self.objective.inner_lr, "weight_decay": self.objective.inner_weight_decay}
        arguments = {key: value for key, value in common.items() if f"inner_{key}" in given}
        return {
            name: common | stored.get(name, {}) | arguments | self._group_settings.get(name, {})
            for name in get_trainable_parameters(self.model)
        }

    def _prepare_state(self, output_count: int) -> State:
        """Return the state to step from, on the model's present device and in its dtype."""
        if self._state is None:
            self._create_problem(output_count)
            return self.method.start(self._problem)
        if output_count != self._problem.losses.output_count:
            raise InputError(
                f"the labels have {output_count} column(s), but those of earlier steps had "
                f"{self._problem.losses.output_count}"
            )
        if self._layout != _describe_layout(self.model):
            if list(get_trainable_parameters(self.model)) != [row[0] for row in self._layout]:
                raise InputError("the trainable parameters have changed: create a new AUCTrainer")
            velocity = self._problem.velocity
            self._create_problem(output_count)
            self._adopt_state(self._state, velocity)
        return self._state

    def _create_problem(self, output_count: int) -> None:
        rates = defaults.broadcast_positive_rates(self._positive_rates, output_count)
        communicator = Communicator(get_device(self.model), enabled=self._distributed)
        communicator.broadcast([*self.model.parameters(), *self.model.buffers()])
        self._parameter_settings = self._resolve_parameter_settings()
        self._network = InPlaceModule([select_backend(self.model)], compiled=self._compile)
        self._problem = ExternalBatchProblem(
            self._network, self.objective, rates, communicator, self._options.seed
        )
        self._layout = _describe_layout(self.model)
        self._apply_parameter_settings(self._parameter_settings)

    def _apply_parameter_settings(self, parameter_settings: defaults.ParameterSettings) -> None:
        rows = parameter_settings.values()
        base_lr = self.objective.inner_lr
        if not base_lr and any(row["lr"] for row in rows):
            raise InputError("param_groups with an lr need inner_lr > 0; give the others lr=0")
        self._scaled_method = defaults.apply_parameter_settings(
            self._problem,
            self._network,
            self.method,
            lr_scales=[
                np.multiply(row.get("column_scales", 1), row["lr"] / base_lr if base_lr else 1)
                for row in rows
            ],
            weight_decays=[row["weight_decay"] for row in rows],
        )

    def _adapt_to_input_scales(
        self, state: State, inputs: Any, logits: Tensor, labels: np.ndarray
    ) -> State:
        """Scale new layers' learning rates and weights for rank 0's unscaled inputs."""
        rows = self._parameter_settings or {}
        new_names = {name for name, row in rows.items() if row["lr"] == self.objective.inner_lr}
        is_trained = beats_constant_prediction(self._problem.losses, logits, labels)
        scales = self._problem.communicator.all_gather(
            measure_column_scales(self.model, inputs, new_names, keep_weights=is_trained)
        )[0]
        lr_factors, weight_factors = zip(
            *(scales.get(name, ColumnScales()) for name in rows), strict=True
        )
        for row, factors in zip(rows.values(), lr_factors, strict=True):
            row["column_scales"] = factors
        self._apply_parameter_settings(rows)
        theta_factors = self._network.expand_per_parameter(weight_factors, state.x)
        x = state.x.clone()
        x[:, : theta_factors.shape[1]] *= theta_factors
        return replace(state, x=x)

    def _adopt_state(self, state: State, velocity: Tensor) -> None:
        """Continue from ``state`` in a new problem, with that problem's device and dtype."""
        like = self._problem.velocity
        self._state = State(**tree_map_only(Tensor, lambda tensor: tensor.to(like), vars(state)))
        self._problem.velocity = velocity.to(like)

    def _compute_logits(self, inputs: Any, output_count: int | None) -> Tensor:
        """Return (N, K) logits. If ``output_count`` is None, two columns are a two-class head."""
        inputs = move_to_device(inputs, next(self.model.parameters()).device)
        with use_evaluation_mode(self.model):
            output = unwrap_logits(call_model(select_backend(self.model), inputs))
        shape: Sequence[int] = getattr(output, "shape", None) or (1,)
        if output_count is None:
            has_many_columns = len(shape) == 2 and shape[1] > 2
            output_count = shape[1] if has_many_columns else len(self._positive_rates)
        row_count = shape[0] if len(shape) > 1 else count_rows(inputs) or shape[0]
        return to_logit_matrix(output, row_count, output_count)

    def _check_for_collapse(self, t: int, output_count: int) -> None:
        def compute_logits(inputs: Any) -> Tensor:
            with self._network.create_autocast():
                return self._compute_logits(inputs, output_count)

        if self._collapse_detector.has_collapsed(self._problem.communicator, compute_logits):
            raise collapse.create_collapse_error(t, "inner_lr")


def _describe_layout(model: nn.Module) -> list[tuple[str, int, torch.device, torch.dtype]]:
    parameters = get_trainable_parameters(model)
    return [(name, id(p), p.device, p.dtype) for name, p in parameters.items()]
