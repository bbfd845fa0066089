import itertools

import numpy as np
import pytest
import torch
from torch import nn

from nstorm.data.images.augmentation import Augmentation
from nstorm.data.images.batches import ImageBatches, ImageStore
from nstorm.data.splits import Split

IMAGES = np.random.default_rng(0).integers(0, 255, (2, 9, 7, 3), dtype=np.uint8)
POSITIVE, NEGATIVE = torch.from_numpy(IMAGES).permute(0, 3, 1, 2).float().split(1)


def draw_batch(images=IMAGES, positives=300, seeds=(0,), **settings):
    """Return the pixels and labels of ``positives`` views of image 0, then views of image 1."""
    store = ImageStore(Split(images, np.arange(2), np.array([True, False])), torch.device("cpu"))
    augmentation = Augmentation(**{"shift": 0, "crop": 0, "flip": False, "cutout": 0} | settings)
    batches = ImageBatches(store, augmentation, 301, positives, seeds)
    pixels, labels = batches.augmenter.apply(*batches.draw("inner", 1))
    assert pixels.is_contiguous(memory_format=torch.channels_last)
    return pixels, labels.flatten()


@pytest.mark.parametrize("settings", [{"shift": 1}, {"crop": 2}])
def test_shift_and_crop_draw_exactly_the_expected_views(settings):
    pixels, _ = draw_batch(flip=True, **settings)
    source = nn.functional.pad(POSITIVE, [1] * 4, "reflect") if "shift" in settings else POSITIVE
    height, width = source.shape[2] - 2, source.shape[3] - 2
    offsets = itertools.product(range(3), repeat=2)
    windows = [source[..., top : top + height, left : left + width] for top, left in offsets]
    views = nn.functional.interpolate(torch.cat(windows), (9, 7), mode="bilinear")
    errors = (pixels[:300, None] - torch.cat([views, views.flip(3)])).abs().amax((2, 3, 4))
    assert errors.amin(1).max() < 1e-3 and errors.amin(0).max() < 1e-3


def test_cutout_fills_square_clipped_to_image():
    pixels, _ = draw_batch(cutout=3 / 7)
    is_changed = (pixels[:300] - POSITIVE).abs() > 1e-3
    assert set(is_changed.any(1).sum((1, 2)).tolist()) == {4, 6, 9}
    assert (pixels[:300][is_changed] == 127.5).all()


def test_rotation_and_zoom_stay_within_their_limits():
    """The first two channels hold each pixel's coordinates, and so reveal the warp."""
    rows, columns = 10 * np.indices((9, 7), dtype=np.uint8)
    images = np.stack([columns, rows, rows], axis=-1)[None].repeat(2, axis=0)
    pixels, _ = draw_batch(images, rotation=20, zoom=0.1)
    centre = pixels[:, :2, 4, 3]
    torch.testing.assert_close(centre, torch.tensor([30.0, 40.0]).expand_as(centre))
    x_axis, y_axis = (
        torch.complex(*(pixels[:, :2, row, column] - centre).T) / 10
        for row, column in [(4, 4), (5, 3)]
    )
    torch.testing.assert_close(y_axis, 1j * x_axis)
    assert 19 < x_axis.angle().rad2deg().abs().max() <= 20
    assert 0.09 < (x_axis.abs() - 1).abs().max() <= 0.1


def test_colour_changes_brightness_contrast_and_saturation_within_limit():
    pixels, _ = draw_batch(colour=0.2)
    grey, original_grey = pixels[:300].mean(1), POSITIVE.mean(1)
    contrast = grey.std((1, 2)) / original_grey.std()
    brightness = (grey.mean((1, 2)) - 127.5 - contrast * (original_grey.mean() - 127.5)) / 127.5
    saturation = pixels[:300].std(1).mean((1, 2)) / POSITIVE.std(1).mean() / contrast
    for change in (contrast - 1, brightness, saturation - 1):
        assert 0.19 < change.abs().max() < 0.2001


def test_mixup_blends_images_and_labels_with_same_weight():
    pixels, labels = draw_batch(positives=150, mixup=1.0)
    expected = NEGATIVE.lerp(POSITIVE, labels.view(-1, 1, 1, 1))
    torch.testing.assert_close(pixels, expected, atol=1e-3, rtol=0)
    assert ((labels > 0) & (labels < 1)).sum() > 100


def test_batch_is_independent_of_other_seeds():
    settings = {"shift": 1, "flip": True, "cutout": 0.3, "zoom": 0.1, "colour": 0.1, "mixup": 0.5}
    pixels, labels = draw_batch(positives=150, seeds=(0, 1), **settings)
    expected = draw_batch(positives=150, seeds=(1,), **settings)
    torch.testing.assert_close((pixels[301:], labels[301:]), expected)
