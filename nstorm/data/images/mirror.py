"""Read a benchmark from a Parquet mirror, verified against the official arrays."""

import io
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nstorm.data.base import compute_checksum
from nstorm.data.download import download_file
from nstorm.data.images.decode import decode_image
from nstorm.errors import InputError

LabelledImages = tuple[np.ndarray, np.ndarray]
"""uint8 images of shape (N, H, W, 3), and their N labels."""

_IMAGE_SIZE = (32, 32)


class MirrorFile(NamedTuple):
    """One split, as a Parquet file with the columns ``img`` and ``label``.

    Attributes:
        url: The file's address.
        batch_checksums: ``compute_checksum(images, int64 labels)`` of each of the official
            archive's equally long batches, in the official order.
    """

    url: str
    batch_checksums: tuple[str, ...]


def fetch_mirror_split(mirror: MirrorFile, path: Path) -> LabelledImages:
    """Download ``mirror`` to ``path``, and return its rows in the official order.

    The mirror may store the batches in any order. ``path`` is deleted once it has been read.

    Raises:
        InputError: The download fails, or any pixel, label or position in a batch differs.
    """
    download_file(mirror.url, path, check=lambda _: None)  # The arrays are verified below.
    try:
        images, labels = _read_parquet(path)
    finally:
        path.unlink()
    batches = {
        compute_checksum(images[rows], labels[rows]): rows
        for rows in np.array_split(np.arange(len(labels)), len(mirror.batch_checksums))
    }
    if batches.keys() != set(mirror.batch_checksums):
        raise InputError(f"{mirror.url} does not hold the official arrays")
    order = np.concatenate([batches[checksum] for checksum in mirror.batch_checksums])
    return images[order], labels[order]


def _read_parquet(path: Path) -> LabelledImages:
    import pyarrow
    from pyarrow import parquet

    try:
        table = parquet.read_table(path, columns=["img", "label"])
        files = [io.BytesIO(cell["bytes"]) for cell in table["img"].to_pylist()]
        images = np.stack([decode_image(file, _IMAGE_SIZE) for file in files])
        return images, table["label"].to_numpy().astype(np.int64)
    except (pyarrow.ArrowException, OSError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path.name} is not a Parquet table of images ({error})") from None
