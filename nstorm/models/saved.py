"""The schema of a run's ``model.pt``, and its migration from earlier formats."""

from pathlib import Path
from typing import Any

import torch
from pydantic import BaseModel, ConfigDict, ValidationError
from torch import Tensor, nn

from nstorm.config.settings import PositiveInt
from nstorm.data.images.intensity import IntensityScale
from nstorm.data.splits import ImageData
from nstorm.errors import InputError
from nstorm.models.base import Model, Scorer
from nstorm.models.kernel_head import load_weights
from nstorm.models.whitening import FILTER_SHAPE
from nstorm.storage.tensors import load_tensors

FORMAT_VERSION = 2
MODEL_CLASSES = {
    "resnet20": "nstorm.models.resnet20.ResNet20",
    "torchvision": "nstorm.models.backbone.Backbone",
    "timm": "nstorm.models.timm_model.TimmModel",
    "transformers": "nstorm.models.transformers_model.TransformersModel",
}
"""The class of each built-in model family. Files store the keys, so the classes can move."""
_FORMAT_1_FAMILIES = {
    "nstorm.models.resnet20.ResNet20": "resnet20",
    "nstorm.models.backbone.Backbone": "torchvision",
}
_FORMAT_1_TRAINED = "nstorm.models.trained.Trained"


class ModelSpec(BaseModel):
    """Identifies an architecture.

    Attributes:
        family: A key of ``MODEL_CLASSES``, or the import path of a user's ``Model`` subclass.
        settings: That class's settings.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    family: str
    settings: dict[str, Any]

    def parse_model(self) -> Model:
        """Return the model, or raise ``InputError`` if its class or settings are invalid."""
        target = MODEL_CLASSES.get(self.family, self.family)
        return Model.parse({**self.settings, "_target_": target}, "model")


class ModelRecord(BaseModel):
    """The contents of ``model.pt``.

    Attributes:
        model: The architecture.
        weights: The state dict of a ``Scorer``: the network's weights, ``mean``, ``std`` and,
            with ``task.whiten``, ``whitening_filter``.
        size: The height and width that images are resized to.
        mirrored: Whether scores average the logits of an image and its mirror image.
        intensity_scale: The ``values`` and ``levels`` of the training data's scale.
        threshold: The lowest score that is predicted positive. Format 1 has none.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", arbitrary_types_allowed=True)

    format_version: int = FORMAT_VERSION
    model: ModelSpec
    weights: dict[str, Tensor]
    size: tuple[PositiveInt, PositiveInt]
    mirrored: bool
    intensity_scale: IntensityScale | None
    threshold: float | None = None

    def create_scorer(self, network: nn.Module) -> Scorer:
        """Return the saved scorer, after loading its weights into ``network``.

        Raises:
            RuntimeError: If the weights do not fit.
        """
        whitening_filter = torch.empty(FILTER_SHAPE) if "whitening_filter" in self.weights else None
        scorer = Scorer(network, mirrored=self.mirrored, whitening_filter=whitening_filter)
        load_weights(scorer, self.weights)
        return scorer


def build_model_record(
    model: Model,
    weights: dict[str, Tensor],
    data: ImageData,
    threshold: float | None,
    *,
    mirrored: bool,
) -> dict[str, Any]:
    """Return what ``model.pt`` stores for a ``Scorer`` with ``weights``, trained on ``data``.

    ``model`` is the result of ``Model.get_architecture_source``.
    """
    class_path = f"{type(model).__module__}.{type(model).__name__}"
    families = {path: family for family, path in MODEL_CLASSES.items()}
    record = ModelRecord(
        model=ModelSpec(
            family=families.get(class_path, class_path), settings=model.model_dump(mode="json")
        ),
        weights=weights,
        size=data.test.size,
        mirrored=mirrored,
        intensity_scale=data.intensity_scale,
        threshold=threshold,
    )
    # torch.load(weights_only=True) accepts a dict, but not a NamedTuple.
    scale = data.intensity_scale and data.intensity_scale._asdict()
    return record.model_dump() | {"intensity_scale": scale}


def load_model_record(path: Path) -> ModelRecord:
    """Read a ``model.pt`` of any format up to ``FORMAT_VERSION``, without modifying the file.

    Raises:
        InputError: If the file is missing, damaged or of a newer format.
    """
    content = load_tensors(path)
    try:
        version = content.get("format_version", 1)
        if version > FORMAT_VERSION:
            raise InputError(
                f"{path} has format {version}, from a newer nstorm; upgrade to open it"
            )
        return ModelRecord.model_validate(_migrate_format_1(content) if version == 1 else content)
    except (AttributeError, KeyError, TypeError, ValidationError) as error:
        raise InputError(f"{path} is not a valid nstorm model: {error}") from None


def _migrate_format_1(content: dict[str, Any]) -> dict[str, Any]:
    """Format 1 stored an import path, nested under ``recipe`` for each ``model=trained``."""
    settings = content["model"]
    while settings["_target_"] == _FORMAT_1_TRAINED:
        settings = settings["recipe"]
    target = settings.pop("_target_")
    family = _FORMAT_1_FAMILIES.get(target, target)
    if family == "torchvision":
        settings["input_size"] = None
    spec = {"family": family, "settings": settings}
    return content | {"format_version": 2, "model": spec, "intensity_scale": None}
