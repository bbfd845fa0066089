"""Write and load small image datasets."""

import io
import json
import tarfile
import zlib
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image
from support import ROOT, make_job

DIRECTORY_DATASET = "model=resnet20 dataset=folder dataset.path=photos dataset.size=8"
MEAN = [0.1, 0.2, 0.3]


def make_photo(seed, side=32):
    """Return a smooth random RGB image, which survives JPEG and resizing as a photo does."""
    coarse = np.random.default_rng(seed).integers(0, 256, (6, 6, 3), dtype=np.uint8)
    return np.asarray(Image.fromarray(coarse).resize((side, side), Image.Resampling.BICUBIC))


def make_copy(pixels, quality, side):
    """Return ``pixels`` after resizing to ``side``, JPEG compression, and resizing back."""
    stream = io.BytesIO()
    Image.fromarray(pixels).resize((side, side)).save(stream, "JPEG", quality=quality)
    return np.asarray(Image.open(stream).resize(pixels.shape[1::-1]))


def save_image(path, pixels, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **options)


def write_photos(directory, count, start=0):
    """Write ``count`` distinct images in several sizes and formats."""
    for index in range(start, start + count):
        pixels = make_photo([index, zlib.crc32(directory.encode())], side=16 + index % 5)
        save_image(f"{directory}/é {index}.{('PNG', 'jpg', 'bmp')[index % 3]}", pixels)


def write_two_classes():
    write_photos("photos/good", 60)
    write_photos("photos/bad", 20)


def save_timm_model(directory):
    """Save and return a tiny random ResNet for 32 px images that are normalised by ``MEAN``."""
    import timm

    overlay = {"input_size": (3, 32, 32), "mean": MEAN}
    model = timm.create_model("test_resnet", pretrained_cfg_overlay=overlay)
    timm.models._hub.save_for_hf(model, directory, safe_serialization=True)
    return model


@cache
def _make_dataset(overrides):
    return make_job(overrides).dataset


def load_dataset(overrides):
    return _make_dataset(overrides).load(Path("data"))


def load_directory(overrides=""):
    return load_dataset(f"{DIRECTORY_DATASET} {overrides}")


def get_item_splits(data):
    return {item: name for name, split in data.splits.items() for item in split.list_item_ids()}


def count_images(data):
    """Return the (images, positives) of the training, validation and test splits."""
    return [(len(split), split.labels.sum()) for split in data.splits.values()]


def extract_release_fixture():
    """Extract files that release 0.1.0 wrote, and return the results that it computed from them.

    ``data`` caches ``photos``, loaded with 20 and then 40 images. ``resnet20`` and ``trained`` are
    runs on them, with periodic convolution weights that compress well. They scored ``inputs``.
    """
    with tarfile.open(ROOT / "tests/fixtures/images_0.1.0.tar.xz") as archive:
        archive.extractall(filter="data")
    return json.loads(Path("expected.json").read_bytes())
