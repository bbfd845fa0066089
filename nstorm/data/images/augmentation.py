"""Random image transformations, drawn on the host and applied to a whole batch on the device."""

from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import grid_sample

from nstorm.config.settings import (
    NonNegative,
    NonNegativeInt,
    Settings,
    UnitFraction,
    unhashed_default,
)
from nstorm.errors import InputError

_GREY = 127.5
_WARP, _CUTOUT, _COLOUR, _MIXUP = slice(0, 6), slice(6, 8), slice(8, 11), slice(11, 13)
"""The columns of ``Augmenter.draw_parameters``."""


class Augmentation(Settings):
    """The strength of each transformation. ``conf/task/auc.yaml`` describes them."""

    shift: NonNegativeInt
    crop: NonNegativeInt
    flip: bool
    cutout: UnitFraction
    rotation: Annotated[float, Field(ge=0, le=180)] = unhashed_default(0.0)
    zoom: UnitFraction = unhashed_default(0.0)
    colour: UnitFraction = unhashed_default(0.0)
    mixup: NonNegative = unhashed_default(0.0)


class Augmenter:
    """Applies ``settings`` to images of ``size`` on ``device``.

    Raises:
        InputError: If ``shift`` or ``crop`` is not smaller than the images.
    """

    def __init__(self, settings: Augmentation, size: tuple[int, int], device: torch.device) -> None:
        if max(settings.shift, settings.crop) >= min(size):
            raise InputError(
                f"task.shift={settings.shift} and task.crop={settings.crop} must be under the "
                f"image size, {min(size)} px"
            )
        self._settings = settings
        self._size = size
        self._cutout_side = round(settings.cutout * min(size))
        self._rows, self._columns = (torch.arange(side, device=device) for side in size)
        self._y, self._x = (self._compute_window_coordinates(side).to(device) for side in size)

    def draw_parameters(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Return one float32 row for each of ``count`` images.

        The order of the draws is part of every run's result, so new ones go last.
        """
        settings = self._settings
        height, width = self._size
        parameters = np.zeros((count, _MIXUP.stop), np.float32)
        top, left = (
            rng.integers(-settings.shift, settings.shift + settings.crop + 1, count) for _ in "yx"
        )
        direction = np.where(rng.random(count) < 0.5, -1.0, 1.0) if settings.flip else 1.0
        if self._cutout_side:
            centres = np.stack([rng.integers(side, size=count) for side in self._size], axis=1)
            parameters[:, _CUTOUT] = centres - self._cutout_side // 2
        cosine, sine = 1.0, 0.0
        if settings.rotation or settings.zoom:
            angle, zoom = rng.uniform(-1, 1, (2, count))
            angle *= np.radians(settings.rotation)
            cosine, sine = (1 + settings.zoom * zoom) * np.stack([np.cos(angle), np.sin(angle)])
        if settings.colour:
            parameters[:, _COLOUR] = rng.uniform(-settings.colour, settings.colour, (count, 3))
        if settings.mixup:
            weight = rng.beta(settings.mixup, settings.mixup, count)
            mixup = rng.permutation(count), np.minimum(weight, 1 - weight)
            parameters[:, _MIXUP] = np.stack(mixup, axis=1)

        # From window coordinates (x, y, 1) to grid_sample's x and y, which run from -1 to 1.
        warp = (
            *(direction * cosine, -sine, left - settings.crop / 2),
            *(direction * sine, cosine, top - settings.crop / 2),
        )
        for column, value in enumerate(warp):
            parameters[:, column] = value * (2 / max(1, (width if column < 3 else height) - 1))
        return parameters

    def apply(self, images: Tensor, labels: Tensor, parameters: Tensor) -> tuple[Tensor, Tensor]:
        """Transform one batch for each run.

        Args:
            images: (runs·batch, H, W, 3) uint8.
            labels: (runs, batch, outputs).
            parameters: (runs·batch, columns), from ``draw_parameters``.

        Returns:
            Channels-last (runs·batch, 3, H, W) values on a scale of 0 to 255, and their labels.
        """
        per_image = parameters[:, :, None, None, None]
        x_weight, y_weight, offset = parameters[:, _WARP].view(-1, 1, 1, 2, 3).unbind(-1)
        grid = offset.addcmul(x_weight, self._x[:, None]).addcmul(y_weight, self._y[:, None, None])
        pixels = grid_sample(
            images.permute(0, 3, 1, 2).float(), grid, padding_mode="reflection", align_corners=True
        )
        if self._settings.colour:
            brightness, contrast, saturation = per_image[:, _COLOUR].unbind(1)
            pixels.addcmul_(pixels - pixels.mean(1, keepdim=True), saturation)
            pixels.addcmul_(pixels - _GREY, contrast).add_(brightness, alpha=_GREY)
        if self._cutout_side:
            top, left = per_image[:, _CUTOUT].unbind(1)
            rows = self._rows[:, None] - top
            columns = self._columns - left
            is_inside = torch.minimum(rows, columns) >= 0
            pixels.masked_fill_(
                is_inside & (torch.maximum(rows, columns) < self._cutout_side), _GREY
            )
        if self._settings.mixup:
            partner, weight = parameters[:, _MIXUP].view(*labels.shape[:2], 2).unbind(-1)
            index = torch.arange(len(labels), device=labels.device)[:, None], partner.long()
            partner_pixels = pixels.unflatten(0, labels.shape[:2])[index].flatten(0, 1)
            pixels.lerp_(partner_pixels, weight.reshape(-1, 1, 1, 1))
            labels = labels.lerp(labels[index], weight[..., None])
        return pixels.contiguous(memory_format=torch.channels_last), labels

    def _compute_window_coordinates(self, side: int) -> Tensor:
        """Return where a bilinear resize samples the crop window, relative to its centre."""
        window = side - self._settings.crop
        coordinates = (torch.arange(side) - (side - 1) / 2) * (window / side)
        return coordinates.clamp(-(window - 1) / 2, (window - 1) / 2)
