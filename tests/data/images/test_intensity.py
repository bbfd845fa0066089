from pathlib import Path

import numpy as np
import pytest
from image_inputs import load_directory, save_image

from nstorm import InputError, auc
from nstorm.data.images.decode import decode_image
from nstorm.data.images.intensity import compute_profile, convert_to_uint8, fit_intensity_scale


def make_scans(count=40):
    """Return 10-bit scans of varying brightness. Every fourth has a faint lesion."""
    generator = np.random.default_rng(0)
    scans = generator.uniform(380, 620, (count, 1, 1)) + generator.normal(0, 2, (count, 8, 8))
    scans[::4, 3:5, 3:5] += 25
    return scans


def add_hot_pixel(scans):
    scans[:, 0, 0] = 65535
    return scans.astype(np.uint16)


def add_padding(scans):
    scans[:, :2] = -32768
    return scans.astype(np.int32)


def add_nan(scans):
    scans[:, 0, 0] = np.nan
    return (scans / 1024).astype(np.float32)


ENCODINGS = {
    "10bit.png": lambda scans: scans.astype(np.uint16),
    "16bit.png": lambda scans: (64 * scans).astype(np.uint16),
    "hot_pixel.png": add_hot_pixel,
    "signed.tif": lambda scans: (scans - 1000).astype(np.int32),
    "32bit.tif": lambda scans: (scans * 1e5).astype(np.int32),
    "padded.tif": add_padding,
    "float.tif": lambda scans: scans.astype(np.float32),
    "small_float.tif": lambda scans: (scans * 1e-6).astype(np.float32),
    "nan.tif": add_nan,
}


def write_scans(name, scans):
    for index, scan in enumerate(ENCODINGS[name](scans)):
        save_image(f"photos/{'ok' if index % 4 else 'lesion'}/{index}_{name}", scan)


@pytest.mark.parametrize("name", ENCODINGS)
def test_faint_lesion_and_brightness_order_survive_decoding(name):
    scans = make_scans()
    write_scans(name, scans.copy())
    train = load_directory().train
    pixels = train.images[train.rows].astype(float)
    background = pixels[:, 6:].mean((1, 2, 3))
    contrast = pixels[:, 3:5, 3:5].mean((1, 2, 3)) - background
    assert auc(contrast, train.labels) == 1
    assert contrast[train.labels].min() > 5
    indices = [int(item.split("/")[1].split("_")[0]) for item in train.list_item_ids()]
    assert np.corrcoef(background, scans[indices, 6:].mean((1, 2)))[0, 1] > 0.98


def test_added_images_rescale_cached_ones_and_change_checksum():
    write_scans("10bit.png", make_scans())
    before = load_directory()
    save_image("photos/ok/bright.png", np.linspace([700] * 8, 1000, 8).astype(np.uint16))
    after = load_directory()
    assert after.intensity_scale != before.intensity_scale
    for row, item in zip(after.train.rows, after.train.list_item_ids(), strict=True):
        expected = decode_image(Path("photos", item), (8, 8), after.intensity_scale)
        assert (after.train.images[row] == expected).all()
    assert after.checksum != before.checksum


@pytest.mark.parametrize(("dtype", "white"), [(np.uint16, 65535), (np.float32, 1)])
def test_full_range_images_keep_nominal_scale(dtype, white):
    images = (white * np.random.default_rng(0).random((20, 8, 8))).astype(dtype)
    assert fit_intensity_scale([compute_profile(image) for image in images]) is None


def test_constant_images_get_a_valid_scale():
    values = np.full((2, 2), -5)
    scale = fit_intensity_scale([compute_profile(values)])
    assert len(np.unique(convert_to_uint8(values, scale))) == 1


def test_mixed_float_and_integer_ranges_are_refused():
    scans = make_scans()
    images = [*scans[:20].astype(np.uint16), *(scans[20:] / 1024)]
    with pytest.raises(InputError, match="no common scale"):
        fit_intensity_scale([compute_profile(image) for image in images])
