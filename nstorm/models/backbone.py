"""Any torchvision classifier, with its last layer replaced by one logit."""

import math
import re
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import torch
from pydantic import model_validator
from torch import Tensor, nn

from nstorm.config.settings import PositiveInt
from nstorm.errors import InputError
from nstorm.models.base import Model, Statistics, find_head_name, hash_file, resize_images
from nstorm.storage.tensors import load_tensors

_DEFAULT_INPUT_SIZE = 224
_LEGACY_KEY_PATTERNS = {
    r"^module\.": "",  # DataParallel
    r"(denselayer\d+\.(?:norm|conv))\.": r"\1",
    r"\.mlp\.linear_1\.": ".mlp.0.",
    r"\.mlp\.linear_2\.": ".mlp.3.",
}
"""Substitutions that give the keys of published weight files their current names."""


def list_backbone_names() -> set[str]:
    """Return the names of torchvision's classifiers."""
    models = _import_models()
    return set(models.list_models(module=models))


def get_published_image_size(name: str) -> int:
    """Return the side, in pixels, of the images that the default weights of ``name`` expect."""
    return _get_published_weights(name).transforms().crop_size[0]


class Backbone(Model):
    """A torchvision classifier.

    Attributes:
        weights: ``pretrained``, the path of a state dict, or None for random weights.
        input_size: The fixed side of a vision transformer's input, which is read from its
            weights. Images of another size are resized to it. None is torchvision's default.
    """

    weights: str | None
    input_size: PositiveInt | None

    unhashed: ClassVar[set[str]] = Model.unhashed | {"weights", "input_size"}

    @model_validator(mode="before")
    @classmethod
    def _derive_defaults(cls, values: dict[str, Any]) -> dict[str, Any]:
        values = dict(values)
        weights = values.get("weights")
        if values.get("step_scale") is None:
            values["step_scale"] = 0.1 if weights else 1.0
        if "input_size" not in values:
            values["input_size"] = _find_input_size(str(values.get("name")), weights)
        return values

    def architecture(self) -> nn.Module:
        return _replace_head(self._create_classifier())

    def build(self) -> nn.Module:
        network = self._create_classifier()
        if self.weights is not None:
            stored = self._load_weights(self.weights)
            head_prefix = f"{find_head_name(network)}."
            # Updated in place, because MNASNet needs the state dict's version metadata.
            state = network.state_dict()
            for key, expected in state.items():
                is_optional = key.endswith("num_batches_tracked")
                if key.startswith(head_prefix) or (is_optional and key not in stored):
                    continue
                shape = getattr(stored.get(key), "shape", None)
                if shape != expected.shape:
                    actual = "is missing" if shape is None else f"has shape {tuple(shape)}"
                    raise InputError(
                        f"model.weights={self.weights} does not fit {self.name}: {key} {actual}, "
                        f"expected shape {tuple(expected.shape)}"
                    )
                state[key] = stored[key]
            network.load_state_dict(state)
        return _replace_head(network)

    def statistics(self) -> Statistics | None:
        transforms = _get_published_weights(self.name).transforms()
        return (transforms.mean, transforms.std) if self.weights else None

    def replayable(self) -> bool:
        return True

    def checksum(self) -> str | None:
        if not self.weights:
            return None
        if self.weights == "pretrained":
            return str(_get_published_weights(self.name).url).rpartition("/")[2]
        return hash_file(_get_weights_path(self.weights))

    def _create_classifier(self) -> nn.Module:
        if self.name not in list_backbone_names():
            raise InputError(f"torchvision has no classifier named {self.name}")
        options: dict[str, Any] = {}
        input_size = self.input_size or _DEFAULT_INPUT_SIZE
        if self.name in ("googlenet", "inception_v3"):
            options = {"aux_logits": False, "init_weights": True, "transform_input": True}
        elif self.name.startswith("vit_"):
            options = {"image_size": input_size}
        network = _import_models().get_model(self.name, weights=None, **options)
        if self.name.startswith(("vit_", "maxvit_")):
            network.register_forward_pre_hook(partial(_resize_inputs, side=input_size))
        return network

    def _load_weights(self, weights: str) -> dict[str, Any]:
        if weights != "pretrained":
            return _read_state_dict(_get_weights_path(weights))
        published = _get_published_weights(self.name)
        try:
            return _rename_legacy_keys(published.get_state_dict(check_hash=True, weights_only=True))
        except (OSError, RuntimeError) as error:
            raise InputError(
                f"could not download {published.url} ({error}). Download it manually and pass "
                "model.weights=FILE, or start from random weights with model.weights=null"
            ) from None


def _import_models() -> Any:
    from torchvision import models

    return models


def _get_published_weights(name: str) -> Any:
    return _import_models().get_model_weights(name).DEFAULT


def _get_weights_path(weights: str) -> Path:
    path = Path(weights).expanduser()
    if not path.is_file():
        raise InputError(f"model.weights must be pretrained, null or a file, and {path} is not")
    return path


def _read_state_dict(path: Path) -> dict[str, Any]:
    content = load_tensors(path)
    if not isinstance(content, dict):
        raise InputError(f"model.weights={path} does not hold a state dict")
    return _rename_legacy_keys(content.get("state_dict", content))


def _rename_legacy_keys(state: dict[str, Any]) -> dict[str, Any]:
    for pattern, replacement in _LEGACY_KEY_PATTERNS.items():
        state = {re.sub(pattern, replacement, key): value for key, value in state.items()}
    return state


def _find_input_size(name: str, weights: str | None) -> int | None:
    """Return the image side that a vision transformer's position embedding was trained for."""
    if not (weights and name.startswith("vit_")):
        return None
    if weights == "pretrained":
        return get_published_image_size(name)
    state = _read_state_dict(_get_weights_path(str(weights)))
    if not {"encoder.pos_embedding", "conv_proj.weight"} <= state.keys():
        return None  # build() reports the missing key.
    patch_count = state["encoder.pos_embedding"].shape[1] - 1
    return math.isqrt(patch_count) * state["conv_proj.weight"].shape[-1]


def _resize_inputs(_network: nn.Module, inputs: tuple[Tensor], side: int) -> Tensor:
    return resize_images(inputs[0], side)


def _replace_head(network: nn.Module) -> nn.Module:
    name = find_head_name(network)
    head = network.get_submodule(name)
    if not isinstance(head, nn.Linear):
        raise InputError("this model ends in a ReLU and cannot give a logit; choose another")
    network.set_submodule(name, nn.Linear(head.in_features, 1))
    return network.to(memory_format=torch.channels_last)
