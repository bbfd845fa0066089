"""The settings of deep AUC in the library: their defaults, and their values for each parameter."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor, nn
from torch.nn.functional import pad

from nstorm.config.presets import list_presets, load_preset
from nstorm.config.settings import NonNegative, OpenUnitFraction, Settings
from nstorm.deep.problem import TRAITS, DeepAUC, Objective
from nstorm.errors import InputError
from nstorm.library.in_place_module import InPlaceModule
from nstorm.library.method import resolve_method
from nstorm.methods import Method, SingleLoop

DEFAULT_METHOD = "ada_nstorm"
ADAMW_OBJECTIVE = {"inner_lr": 1e-2, "inner_weight_decay": 1e-2, "max_grad_norm": 1.0}
ADAMW_WARMUP = 0.1
GAMMA_PER_LR = {"ada_nstorm": 1.0, "nstorm": 5.0, "pdsca": 5.0, "scgda": 5.0, "scgd": 50.0}
"""With AdamW, γ is this multiple of ``inner_lr``, so that one setting scales both steps."""

ParameterSettings = dict[str, dict[str, Any]]
"""By parameter name: ``lr``, ``weight_decay`` and, for unscaled inputs, ``column_scales``."""


class _PositiveRates(Settings):
    positive_rate: tuple[OpenUnitFraction, ...]


class _GroupSettings(Settings):
    lr: NonNegative | None = None
    weight_decay: NonNegative | None = None


def parse_positive_rates(positive_rate: Any) -> tuple[float, ...]:
    """Return a number, or a sequence, array or tensor of them, as a tuple.

    Raises:
        InputError: A rate is not strictly between 0 and 1.
    """
    rates = positive_rate.tolist() if hasattr(positive_rate, "tolist") else positive_rate
    rates = rates if isinstance(rates, list | tuple) else [rates]
    return _PositiveRates.parse({"positive_rate": rates}).positive_rate


def broadcast_positive_rates(rates: tuple[float, ...], output_count: int) -> tuple[float, ...]:
    """Return one rate for each output.

    Raises:
        InputError: There is neither one rate nor one for each output.
    """
    if len(rates) not in (1, output_count):
        raise InputError(
            f"positive_rate has {len(rates)} values, but the labels have {output_count} column(s)"
        )
    return rates * (output_count // len(rates))


def resolve_settings(method: str | Method, settings: dict[str, Any]) -> tuple[Method, Objective]:
    """Return the method and the objective, with ``settings`` applied over their defaults.

    The defaults are those of ``task=auc``, and for AdamW the constants of this module.

    Raises:
        InputError: A setting is unknown or invalid, or the method does not fit deep AUC.
    """
    tuned = load_preset("tuned/auc", str(method)) if method in list_presets("tuned/auc") else {}
    values = load_preset("task", "auc") | tuned.get("task", {}) | {"inner_optimiser": "adamw"}
    uses_adamw = settings.get("inner_optimiser", "adamw") == "adamw"
    values |= (ADAMW_OBJECTIVE if uses_adamw else {}) | settings
    objective = Objective.parse(
        {key: values[key] for key in values.keys() & Objective.model_fields}
    )
    method_defaults = tuned.get("method", {})
    if uses_adamw:
        method_defaults["warmup"] = ADAMW_WARMUP
        if isinstance(method, str) and method in GAMMA_PER_LR and objective.inner_lr:
            method_defaults["gamma"] = GAMMA_PER_LR[method] * objective.inner_lr
    overrides = {key: settings[key] for key in settings if key not in Objective.model_fields}
    resolved_method = resolve_method(method, method_defaults, overrides)
    resolved_method.check(TRAITS)
    return resolved_method, objective


def resolve_saved_settings(
    method: str | Method | None, settings: dict[str, Any], saved: dict[str, Any]
) -> tuple[Method, Objective]:
    """Like ``resolve_settings``, with the ``saved`` method and settings as the defaults."""
    excluded_keys = {"method", "positive_rate"}
    if isinstance(method, Method):
        excluded_keys = saved.keys() - Objective.model_fields
    elif "inner_lr" in settings and saved["inner_optimiser"] == "adamw":
        excluded_keys |= set() if settings["inner_lr"] == saved["inner_lr"] else {"gamma"}
    inherited = {key: value for key, value in saved.items() if key not in excluded_keys}
    return resolve_settings(method or saved["method"], inherited | settings)


def parse_parameter_groups(
    model: nn.Module, groups: Iterable[Mapping[str, Any]]
) -> ParameterSettings:
    """Return the settings that torch-style parameter ``groups`` give to parameters of ``model``.

    Raises:
        InputError: A group is invalid, or a parameter is in two groups or not in ``model``.
    """
    names: dict[Tensor, str] = {parameter: name for name, parameter in model.named_parameters()}
    result: ParameterSettings = {}
    for index, group in enumerate(groups):
        section = f"param_groups.{index}"
        if not isinstance(group, Mapping) or "params" not in group:
            raise InputError(f"{section} must be a dict with the key 'params'")
        options = dict(group)
        parameters = options.pop("params")
        values = _GroupSettings.parse(options, section).model_dump(exclude_none=True)
        for parameter in [parameters] if isinstance(parameters, Tensor) else parameters:
            if parameter not in names:
                raise InputError(f"{section} holds something that is not a parameter of the model")
            if names[parameter] in result:
                raise InputError(f"{names[parameter]} is in more than one of param_groups")
            result[names[parameter]] = values
    return result


def apply_parameter_settings(
    problem: DeepAUC,
    network: InPlaceModule,
    method: Method,
    lr_scales: Sequence[Any],
    weight_decays: Sequence[float],
) -> Method:
    """Give each parameter its own step sizes and weight decay.

    Args:
        problem: Receives the settings of the inner step.
        network: The problem's parameters.
        method: The method, which is not modified.
        lr_scales: For each parameter, a factor on ``inner_lr`` and on γ, or one for each column.
        weight_decays: For each parameter, the inner step's weight decay.

    Returns:
        The method to step with.
    """
    problem.lr_scales = problem.weight_decay_scales = None
    has_one_decay = len(set(weight_decays)) == 1
    weight_decay = weight_decays[0] if has_one_decay else 1.0
    problem.optimiser = replace(problem.optimiser, weight_decay=weight_decay)
    if not has_one_decay:
        problem.weight_decay_scales = network.expand_per_parameter(weight_decays, problem.velocity)
    if all(np.all(scale == 1) for scale in lr_scales):
        return method
    scales = network.expand_per_parameter(lr_scales, problem.velocity)
    problem.lr_scales = pad(scales, (0, 2 * problem.losses.output_count), value=1)
    if not isinstance(method, SingleLoop):
        return method
    # The step's coefficients may be tensors that broadcast against x.
    return method.model_copy(update={"gamma": method.gamma * problem.lr_scales})
