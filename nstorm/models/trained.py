"""``model=trained``: start from the model of a finished run."""

from pathlib import Path
from typing import Any, ClassVar

from pydantic import model_validator
from torch import Tensor, nn

from nstorm.config.settings import UserPath
from nstorm.data.base import compute_checksum
from nstorm.models.base import Model, Statistics
from nstorm.models.saved import ModelRecord, ModelSpec, load_model_record


class Trained(Model):
    """The network and normalisation of a finished run.

    Attributes:
        run: That run's directory.
        source: That run's architecture, which is read from its ``model.pt``.
    """

    run: UserPath
    source: ModelSpec

    unhashed: ClassVar[set[str]] = Model.unhashed | {"run", "source"}

    @model_validator(mode="before")
    @classmethod
    def _read_source(cls, values: dict[str, Any]) -> dict[str, Any]:
        if "source" in values:
            return values
        path = Path(str(values.get("run"))).expanduser() / "model.pt"
        if not path.is_file():
            raise ValueError(f"model.run must be a finished run's directory, but {path} is missing")
        record = load_model_record(path)
        return values | {"source": record.model, "image_size": max(record.size)}

    def get_architecture_source(self) -> Model:
        return self.source.parse_model()

    def architecture(self) -> nn.Module:
        return self.get_architecture_source().architecture()

    def build(self) -> nn.Module:
        return self._load_record().create_scorer(self.architecture()).network

    def statistics(self) -> Statistics:
        weights = self._load_record().weights
        mean, std = ((weights[name].flatten() / 255).tolist() for name in ("mean", "std"))
        return mean, std

    def get_whitening_filter(self) -> Tensor | None:
        return self._load_record().weights.get("whitening_filter")

    def get_input_size(self, size: tuple[int, int]) -> tuple[int, int]:
        return self.get_architecture_source().get_input_size(size)

    def replayable(self) -> bool:
        return self.get_architecture_source().replayable()

    def checksum(self) -> str:
        weights = self._load_record().weights
        return compute_checksum(*(tensor.numpy() for tensor in weights.values()))

    def _load_record(self) -> ModelRecord:
        return load_model_record(self.run / "model.pt")
