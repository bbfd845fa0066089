"""Download the paper's four image datasets, and convert each to an ``.npz`` cache.

CIFAR is read from its binary archive, because its Python archive holds pickles.
"""

import io
import logging
import tarfile
import zipfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np
from filelock import FileLock

from nstorm.data.download import download_file, verify_checksum
from nstorm.data.images.decode import decode_image
from nstorm.data.images.mirror import LabelledImages, MirrorFile, fetch_mirror_split
from nstorm.data.splits import make_holdout_mask
from nstorm.errors import InputError
from nstorm.storage.files import open_atomic, remove_partial_files

logger = logging.getLogger(__name__)


class Source(NamedTuple):
    """Where a dataset is published.

    Attributes:
        url: The official archive.
        checksum: Its published checksum, as ``algorithm:hex``.
        read: Returns the training and test splits from the archive.
        mirrors: The training and test files of a faster host, which is tried first.
    """

    url: str
    checksum: str
    read: Callable[[Path], tuple[LabelledImages, LabelledImages]]
    mirrors: tuple[MirrorFile, ...] = ()


def _read_members(archive: Path, names: list[str]) -> list[np.ndarray]:
    """Return the bytes of the files ``names`` in a tar archive, in one pass and in memory."""
    contents = {}
    with tarfile.open(archive, "r|gz") as tar:
        for member in tar:
            name = PurePosixPath(member.name).name
            if name in names and (stream := tar.extractfile(member)):
                contents[name] = np.frombuffer(stream.read(), np.uint8)
    return [contents[name] for name in names]


def _parse_cifar_records(content: np.ndarray, label_bytes: int) -> LabelledImages:
    records = content.reshape(-1, label_bytes + 3 * 32 * 32)
    images = records[:, label_bytes:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
    return images, records[:, label_bytes - 1]


def _read_cifar10(archive: Path) -> tuple[LabelledImages, LabelledImages]:
    names = [*(f"data_batch_{number}.bin" for number in range(1, 6)), "test_batch.bin"]
    *train, test = _read_members(archive, names)
    return _parse_cifar_records(np.concatenate(train), 1), _parse_cifar_records(test, 1)


def _read_cifar100(archive: Path) -> tuple[LabelledImages, LabelledImages]:
    train, test = _read_members(archive, ["train.bin", "test.bin"])
    return _parse_cifar_records(train, 2), _parse_cifar_records(test, 2)


def _read_stl10(archive: Path) -> tuple[LabelledImages, LabelledImages]:
    """Read STL-10, whose pixels are column-major and whose labels start at 1."""
    content = _read_members(archive, ["train_X.bin", "train_y.bin", "test_X.bin", "test_y.bin"])
    train, test = (
        (pixels.reshape(-1, 3, 96, 96).transpose(0, 3, 2, 1), labels - 1)
        for pixels, labels in (content[:2], content[2:])
    )
    return train, test


def _read_cat_vs_dog(archive: Path) -> tuple[LabelledImages, LabelledImages]:
    """Resize to 50 px, skip corrupt files, and hold out a seeded 20% as the test split."""
    with zipfile.ZipFile(archive) as source, ThreadPoolExecutor() as pool:

        def decode_member(name: str) -> np.ndarray | None:
            try:
                return decode_image(io.BytesIO(source.read(name)), (50, 50))
            except InputError:
                return None

        names = sorted(name for name in source.namelist() if name.endswith(".jpg"))
        decoded = zip(names, pool.map(decode_member, names), strict=True)
        readable = {name: image for name, image in decoded if image is not None}
    images = np.stack(list(readable.values()))
    labels = np.array(["/Dog/" in name for name in readable])
    is_test = make_holdout_mask(labels, 0.2, 0, "cat_vs_dog")
    return (images[~is_test], labels[~is_test]), (images[is_test], labels[is_test])


_CIFAR10_HUB_URL = "https://huggingface.co/datasets/uoft-cs/cifar10/resolve/main/plain_text"
_CIFAR10_MIRRORS = (
    MirrorFile(
        f"{_CIFAR10_HUB_URL}/train-00000-of-00001.parquet",
        (
            "1692972fcaf6c111",
            "20e89f6f4d4cbd09",
            "64e52eca1fbaa21b",
            "88dbf73cb94c7ae4",
            "4d358b23ad7b7dbd",
        ),
    ),
    MirrorFile(f"{_CIFAR10_HUB_URL}/test-00000-of-00001.parquet", ("f2627fe50ffa88f5",)),
)

SOURCES = {
    "cifar10": Source(
        "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz",
        "md5:c32a1d4ab5d03f1284b67883e8d87530",
        _read_cifar10,
        _CIFAR10_MIRRORS,
    ),
    "cifar100": Source(
        "https://www.cs.toronto.edu/~kriz/cifar-100-binary.tar.gz",
        "md5:03b5dce01913d631647c71ecec9e9cb8",
        _read_cifar100,
    ),
    "stl10": Source(
        "https://ai.stanford.edu/~acoates/stl10/stl10_binary.tar.gz",
        "md5:91f7769df0f17e558f3565bffb0c7dfb",
        _read_stl10,
    ),
    "cat_vs_dog": Source(
        "https://download.microsoft.com/download/3/E/1/3E1C3F21-ECDB-4869-8368-6DEBA77B919F/"
        "kagglecatsanddogs_5340.zip",
        "sha256:b7974bd00a84a99921f36ee4403f089853777b5ae8d151c76a86e64900334af9",
        _read_cat_vs_dog,
    ),
}


def fill_cache(source: Source, cache: Path) -> None:
    """Write the arrays of ``source`` to ``cache``, unless it exists.

    An archive beside ``cache`` is used first, then the mirrors, then the official host.

    Raises:
        InputError: The archive cannot be downloaded, or has the wrong checksum.
    """
    cache.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(cache.with_name(f".{cache.name}.lock")):
        if cache.exists():
            return
        remove_partial_files(cache.parent, cache.name)
        (x_train, y_train), (x_test, y_test) = _fetch_splits(source, cache)
        with open_atomic(cache) as stream:
            np.savez(
                stream,
                x_train=np.ascontiguousarray(x_train),
                y_train=y_train.astype(np.int64),
                x_test=np.ascontiguousarray(x_test),
                y_test=y_test.astype(np.int64),
            )


def _fetch_splits(source: Source, cache: Path) -> Sequence[LabelledImages]:
    archive = cache.with_name(PurePosixPath(source.url).name)
    if archive.exists():
        try:
            verify_checksum(archive, source.checksum)
        except InputError as error:
            raise InputError(f"{archive} is not {source.url}: {error}. Replace it") from None
    elif source.mirrors:
        try:
            return [
                fetch_mirror_split(mirror, cache.with_suffix(f".{split}.parquet"))
                for mirror, split in zip(source.mirrors, ("train", "test"), strict=True)
            ]
        except InputError as error:
            logger.warning("Using %s, because the mirror failed: %s", source.url, error)
    download_file(source.url, archive, lambda path: verify_checksum(path, source.checksum))
    return source.read(archive)
