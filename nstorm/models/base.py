"""The base class of model settings, and the scorer that is saved with a run."""

import hashlib
from abc import abstractmethod
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import ClassVar

import torch
from torch import Tensor, nn

from nstorm.config.settings import PositiveInt, Settings, Weight
from nstorm.data.base import get_file_signature
from nstorm.models.whitening import apply_whitening_filter

Statistics = tuple[Sequence[float], Sequence[float]]
"""The means and standard deviations of the three channels, on a scale of 0 to 1."""


class Model(Settings):
    """Settings that build a network from (N, 3, H, W) images to (N, 1) logits.

    Attributes:
        image_size: The default of ``dataset.size`` for image files.
        step_scale: A factor on every step size.
        unhashed: The settings that are excluded from run hashes.
        scoring_batch_pixels: The pixels in a CPU batch for scoring, which should fit in its cache.
    """

    name: str
    image_size: PositiveInt = 64
    step_scale: Weight = 1.0

    unhashed: ClassVar[set[str]] = {"image_size"}
    scoring_batch_pixels: ClassVar[int] = 1 << 16

    @abstractmethod
    def architecture(self) -> nn.Module:
        """Return the network with random weights from torch's global generator."""

    def build(self) -> nn.Module:
        """Return the network that training starts from."""
        return self.architecture()

    def statistics(self) -> Statistics | None:
        """Return the normalisation that the initial weights expect, or None to use the data's."""
        return None

    def get_whitening_filter(self) -> Tensor | None:
        """Return the whitening filter that the initial weights expect, if they expect one."""
        return None

    def get_input_size(self, size: tuple[int, int]) -> tuple[int, int]:
        """Return the size at which the network processes images of ``size``, to size batches."""
        return size

    def get_scoring_batch_size(self, size: tuple[int, int], device: torch.device) -> int:
        """Return how many images of ``size`` to score at once on ``device``."""
        height, width = self.get_input_size(size)
        cpu_batch_size = max(8, self.scoring_batch_pixels // (height * width))
        return cpu_batch_size * (1 if device.type == "cpu" else 16)

    def replayable(self) -> bool:
        """Return whether a CUDA graph can capture a pass: fixed kernels, no synchronisation."""
        return False

    def checksum(self) -> str | None:
        """Return a checksum of the initial weights if they come from a file, for the run hash."""
        return None

    def get_architecture_source(self) -> "Model":
        """Return the model whose settings ``model.pt`` stores to rebuild ``architecture()``."""
        return self


class Scorer(nn.Module):
    """A network with its preprocessing, from uint8 (N, H, W, 3) images to (N,) scores in [0, 1].

    Args:
        network: Maps normalised (N, 3, H, W) images to one logit each.
        statistics: The normalisation. None only divides by 255.
        mirrored: Whether to average the logits of each image and its horizontal mirror image.
        whitening_filter: From ``fit_whitening_filter``, to apply after ``statistics``, or None.
    """

    mean: Tensor
    std: Tensor
    whitening_filter: Tensor | None

    def __init__(
        self,
        network: nn.Module,
        statistics: Statistics | None = None,
        mirrored: bool = False,
        whitening_filter: Tensor | None = None,
    ) -> None:
        super().__init__()
        self.network = network
        self.mirrored = mirrored
        self.register_buffer("whitening_filter", whitening_filter)
        for name, values in zip(("mean", "std"), statistics or ((0,) * 3, (1,) * 3), strict=True):
            self.register_buffer(
                name, 255 * torch.tensor(values, dtype=torch.float32).view(3, 1, 1)
            )

    def normalise(self, pixels: Tensor) -> Tensor:
        """Convert (N, 3, H, W) values from 0 to 255 to the network's inputs."""
        inputs = (pixels - self.mean).div_(self.std)
        if self.whitening_filter is None:
            return inputs
        return apply_whitening_filter(inputs, self.whitening_filter)

    def forward(self, images: Tensor) -> Tensor:
        """Return float64 scores. In float32, the sigmoid of every logit above 17 would tie at 1."""
        pixels = images.permute(0, 3, 1, 2)
        logits = self.network(self.normalise(pixels))
        if self.mirrored:
            logits = (logits + self.network(self.normalise(pixels.flip(3)))) / 2
        return logits.flatten().double().sigmoid()


def resize_images(images: Tensor, side: int) -> Tensor:
    """Return (N, 3, H, W) ``images`` resized bilinearly to (N, 3, side, side)."""
    if images.shape[2:] == (side, side):
        return images
    return nn.functional.interpolate(images.float(), side, mode="bilinear", antialias=True)


def find_head_name(network: nn.Module) -> str:
    """Return the name of the last linear or convolutional layer of ``network``."""
    modules = network.named_modules()
    return [name for name, module in modules if isinstance(module, nn.Linear | nn.Conv2d)][-1]


def hash_file(path: Path) -> str:
    """Return 16 hexadecimal digits of the file's SHA-256, which is cached until it changes."""
    return _hash_file_version(path.resolve(), get_file_signature(path))


@lru_cache(maxsize=8)
def _hash_file_version(path: Path, _signature: tuple[int, int]) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:16]
