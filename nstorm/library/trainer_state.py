"""Validate a saved ``AUCTrainer.state_dict()``, and migrate it from earlier formats."""

from collections.abc import Mapping
from typing import Any

from torch import nn
from torch.nn.parameter import is_lazy

from nstorm.deep.flat_module import get_trainable_parameters
from nstorm.deep.problem import Objective
from nstorm.errors import InputError
from nstorm.methods import Method

FORMAT_VERSION = 2

_STRUCTURAL_SETTINGS = "method", "inner_optimiser", "margin", "positive_rate"
"""The settings that give a saved state its meaning. The others may change on resuming."""
_FORMAT_1_DEFAULTS = {
    "inner_lr": 0.1,
    "inner_momentum": 0.9,
    "inner_weight_decay": 5e-4,
    "weight_decay": 0.0,
    "rescale_loss": True,
    "max_grad_norm": None,
    "schedule": "linear",
    "warmup": 0.2,
}
_FORMAT_1_SINGLE_LOOP = {"keep_inner_step": True, "m": 500, "beta": 0.9, "gamma": 0.5}
_FORMAT_1_METHOD_DEFAULTS: dict[str, dict[str, Any]] = {
    "ada_nstorm": _FORMAT_1_SINGLE_LOOP | {"alpha": 0.9, "gamma": 0.002, "rho": 1e-6},
    "nstorm": _FORMAT_1_SINGLE_LOOP | {"alpha": 0.9},
    "pdsca": _FORMAT_1_SINGLE_LOOP,
    "scgda": _FORMAT_1_SINGLE_LOOP,
    "scgd": _FORMAT_1_SINGLE_LOOP | {"gamma": 5.0},
}


def list_settings(
    method: Method, objective: Objective, positive_rates: tuple[float, ...]
) -> dict[str, Any]:
    """Return the ``settings`` entry of a state."""
    method_settings = method.model_dump(mode="json", exclude={"name"})
    others = {"method": method.name, "positive_rate": list(positive_rates)}
    return method_settings | dict(objective) | others


def migrate_state_dict(saved: Any, inner_optimiser: str | None) -> dict[str, Any]:
    """Return ``saved`` in the current format.

    Format 1 stores only three settings. The others were the defaults of release 0.1.0 or the
    caller's arguments, so the migration fills in those defaults.

    Args:
        saved: A state of any format.
        inner_optimiser: The caller's argument of that name, if any.

    Raises:
        InputError: ``saved`` is not a state of a known format.
    """
    version = saved.get("format_version") if isinstance(saved, Mapping) else None
    if version not in (1, FORMAT_VERSION):
        raise InputError(
            f"expected an AUCTrainer.state_dict() with format_version 1 to {FORMAT_VERSION}, "
            f"but its format_version is {version}"
        )
    if version == FORMAT_VERSION:
        return dict(saved)
    settings = _FORMAT_1_DEFAULTS | _FORMAT_1_METHOD_DEFAULTS.get(saved["settings"]["method"], {})
    settings |= saved["settings"]
    settings["inner_optimiser"] = "muon" if inner_optimiser == "muon" else "sgd"
    settings["positive_rate"] = [settings["positive_rate"]]
    return {**saved, "settings": settings, "parameter_settings": {}}


def check_settings_match(saved: Mapping[str, Any], given: Mapping[str, Any]) -> None:
    """Raise ``InputError`` if ``given`` changes a setting that ``saved`` depends on."""
    for key in _STRUCTURAL_SETTINGS:
        if key in given and saved["settings"][key] != given[key]:
            raise InputError(
                f"state_dict mismatch for {key}: it was saved with {saved['settings'][key]}, "
                f"not {given[key]}"
            )


def check_model_matches(saved: Mapping[str, Any], model: nn.Module) -> None:
    """Raise ``InputError`` unless ``saved`` has the tensors and frozen parameters of ``model``."""
    tensors = model.state_dict()
    for name in sorted(tensors.keys() | saved["model"].keys()):
        if name in tensors and name in saved["model"] and is_lazy(tensors[name]):
            continue
        saved_shape, expected_shape = (
            tuple(getattr(source[name], "shape", ())) if name in source else None
            for source in (saved["model"], tensors)
        )
        if saved_shape != expected_shape:
            raise InputError(
                f"state_dict mismatch for {name}: saved shape {saved_shape}, "
                f"expected {expected_shape}"
            )
    trainable = list(get_trainable_parameters(model))
    if saved["trainable"] != trainable:
        difference = sorted(set(trainable) ^ set(saved["trainable"])) or "their order"
        raise InputError(f"state_dict mismatch: the trainable parameters differ in {difference}")
