"""What ``model=timm/NAME`` and ``model=hf/NAME`` share: a head on pooled features."""

import hashlib
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from nstorm.config.settings import PositiveInt
from nstorm.errors import InputError
from nstorm.models.base import Model, Statistics, hash_file, resize_images

_MAX_HIERARCHICAL_STAGES = 6
_MODEL_FILE_SUFFIXES = {".json", ".safetensors", ".bin", ".pth", ".tar"}


class Preprocessing(NamedTuple):
    """The image side, in pixels, and the normalisation that a model's weights expect."""

    size: int
    statistics: Statistics


def select_stages(stage_count: int) -> list[int]:
    """Return the indices of the stages to pool: the last three, or a deep stack's quartiles."""
    if stage_count <= _MAX_HIERARCHICAL_STAGES:
        return list(range(-min(3, stage_count), 0))
    return [stage_count * quartile // 4 - 1 for quartile in (1, 2, 3)]


class PooledClassifier(nn.Module):
    """Maps (N, 3, H, W) images to (N, 1) logits, through features of several stages.

    Earlier stages keep the textures that the last one discards, and a maximum keeps a small
    defect that a mean dilutes.

    Args:
        encoder: Returns a (N, C) embedding, and a list of (N, C, H, W) or (N, C, tokens) stages.
        input_size: The side that images are resized to.
    """

    def __init__(self, encoder: nn.Module, input_size: int) -> None:
        super().__init__()
        self.encoder = encoder.eval().to(memory_format=torch.channels_last)
        self.input_size = input_size
        with torch.no_grad():
            features = self.compute_features(torch.zeros(1, 3, input_size, input_size))
        self.head = nn.Linear(features.shape[1], 1)
        self.train()

    def compute_features(self, images: Tensor) -> Tensor:
        """Return (N, features): the embedding, and each stage's spatial mean and maximum."""
        embedding, stages = self.encoder(resize_images(images, self.input_size))
        maps = [stage.flatten(2) for stage in stages]
        pooled = [pool(values, 2) for values in maps for pool in (torch.mean, torch.amax)]
        return torch.cat([embedding, *pooled], dim=1)

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.compute_features(images))


class PretrainedModel(Model):
    """A model of another library, from the Hugging Face hub or a local directory.

    Attributes:
        path: NAME: a local directory if it exists, or else the library's name for the model.
        input_size: The side that the network resizes images to.
        config: The library's description of the architecture. ``model.pt`` stores it, so that a
            finished run needs neither the hub nor the directory. None reads it from ``path``.
    """

    path: str
    input_size: PositiveInt
    config: dict[str, Any] | None = None

    unhashed: ClassVar[set[str]] = Model.unhashed | {"config"}
    # With small images, reading the weights dominates a small batch.
    scoring_batch_pixels: ClassVar[int] = 1 << 18

    @property
    def directory(self) -> Path | None:
        """The local directory that ``path`` refers to, if it exists."""
        path = Path(self.path).expanduser()
        return path if path.is_dir() else None

    @abstractmethod
    def _read_config(self) -> dict[str, Any]: ...

    @abstractmethod
    def _read_preprocessing(self) -> Preprocessing: ...

    @abstractmethod
    def _create_encoder(self, config: dict[str, Any]) -> nn.Module:
        """Return ``PooledClassifier``'s encoder with random weights, from ``config`` alone."""

    @abstractmethod
    def _load_encoder(self) -> nn.Module:
        """Return ``PooledClassifier``'s encoder with the pretrained weights."""

    def read_preprocessing(self) -> Preprocessing:
        """Return the weights' own preprocessing, or raise ``InputError`` if it cannot be read."""
        with self._convert_errors():
            return self._read_preprocessing()

    def get_architecture_source(self) -> "PretrainedModel":
        with self._convert_errors():
            return self.model_copy(update={"config": self.config or self._read_config()})

    def architecture(self) -> nn.Module:
        with self._convert_errors():
            encoder = self._create_encoder(self.config or self._read_config())
            return PooledClassifier(encoder, self.input_size)

    def build(self) -> nn.Module:
        with self._convert_errors():
            return PooledClassifier(self._load_encoder(), self.input_size)

    def statistics(self) -> Statistics:
        return self.read_preprocessing().statistics

    def get_input_size(self, size: tuple[int, int]) -> tuple[int, int]:
        return self.input_size, self.input_size

    def checksum(self) -> str | None:
        if self.directory is None:
            return None
        paths = sorted(self.directory.iterdir())
        digests = [hash_file(path) for path in paths if path.suffix in _MODEL_FILE_SUFFIXES]
        return hashlib.sha256("".join(digests).encode()).hexdigest()[:16]

    @contextmanager
    def _convert_errors(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except Exception as error:  # The libraries and their HTTP client raise many types.
            cause = " ".join(str(error).split()).rstrip(".") or type(error).__name__
            raise InputError(
                f"cannot load model={self.name}: {cause}. Without network access, set model.path "
                "to a local copy, or train from scratch with model=resnet20"
            ) from None
