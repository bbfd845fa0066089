"""Datasets of four arrays: the paper's benchmarks, digits, and a user's ``.npz`` file."""

import zipfile
import zlib
from abc import abstractmethod
from collections import Counter
from dataclasses import replace
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
from pydantic import field_validator

from nstorm.config.settings import NonNegativeInt, OpenUnitFraction, UnitFraction, UserPath
from nstorm.data.base import Dataset, compute_checksum, get_file_signature
from nstorm.data.images.archives import SOURCES, fill_cache
from nstorm.data.images.duplicates import Duplicates, find_duplicates
from nstorm.data.images.labels import get_conventional_positive, select_positive_classes
from nstorm.data.splits import ImageData, Split, make_holdout_mask, subsample_positives
from nstorm.errors import InputError

ARRAY_NAMES = ("x_train", "y_train", "x_test", "y_test")
MAX_NPZ_BYTES = 8 << 30


class Arrays(NamedTuple):
    """uint8 images of shape (N, H, W, 3), their classes of shape (N,), and a checksum of all."""

    x_train: np.ndarray
    y_train: np.ndarray
    x_test: np.ndarray
    y_test: np.ndarray
    checksum: str


class ArrayDataset(Dataset):
    """Training and test arrays. The validation split is drawn from the training arrays.

    Attributes:
        imratio: The share of positives to subsample the training arrays to, or None to keep all.
        val_share: The share of each label for validation.
        seed: Seeds the subsampling and the validation split.
    """

    imratio: OpenUnitFraction | None
    val_share: UnitFraction
    seed: NonNegativeInt

    kind: ClassVar[str] = "images"

    @property
    def label(self) -> str:
        return f"{self.name}-{self.imratio:g}" if self.imratio else self.name

    @abstractmethod
    def load_arrays(self, data_dir: Path) -> Arrays:
        """Return the arrays, or raise ``InputError`` if they cannot be read."""

    def select_positive_classes(self, classes: np.ndarray) -> np.ndarray:
        """Return the positive values among ``classes``: by default, their upper half."""
        distinct_classes = np.unique(classes)
        return distinct_classes[len(distinct_classes) // 2 :]

    def load(self, data_dir: Path) -> ImageData:
        arrays = self.load_arrays(data_dir)
        rows = np.arange(len(arrays.y_train))
        return self._split(arrays, rows, rows, data_dir)

    def _split(
        self, arrays: Arrays, rows: np.ndarray, group_ids: np.ndarray, data_dir: Path
    ) -> ImageData:
        """Use ``rows`` of the training arrays, keeping rows with equal ``group_ids`` together."""
        positive = self.select_positive_classes(np.concatenate([arrays.y_train, arrays.y_test]))
        test = Split(arrays.x_test, np.arange(len(arrays.y_test)), np.isin(arrays.y_test, positive))
        pool = Split(
            arrays.x_train, rows, np.isin(arrays.y_train[rows], positive), group_ids=group_ids
        )
        if self.imratio:
            pool = subsample_positives(pool, self.imratio, self.seed)
        # Each group follows its first row.
        _, first_indices, group_indices = np.unique(
            group_ids[pool.rows], return_index=True, return_inverse=True
        )
        leaders = np.sort(first_indices)
        is_val = np.zeros(len(pool), dtype=bool)
        is_val[leaders] = make_holdout_mask(
            pool.labels[leaders], self.val_share, self.seed, "validation"
        )
        is_val = is_val[first_indices[group_indices]]
        return ImageData(
            train=pool.subset(~is_val),
            val=pool.subset(is_val),
            test=test,
            positive=", ".join(map(str, positive.tolist())),
            classes=arrays.y_train,
            checksum=arrays.checksum,
            cache_directory=data_dir / "arrays" / arrays.checksum,
        )


class Benchmark(ArrayDataset):
    """A public dataset, downloaded once into ``<data_dir>/<name>.npz``."""

    def needs_download(self, data_dir: Path) -> bool:
        return not (data_dir / f"{self.name}.npz").exists()

    def load_arrays(self, data_dir: Path) -> Arrays:
        path = data_dir / f"{self.name}.npz"
        if self.needs_download(data_dir):
            if self.name not in SOURCES:
                raise InputError(f"{path} does not exist, and {self.name} has no download")
            fill_cache(SOURCES[self.name], path)
        try:
            return _read_npz(path, get_file_signature(path))
        except InputError as error:
            raise InputError(f"{error}. This cache is damaged: delete it to rebuild it") from None


class Digits(ArrayDataset):
    """scikit-learn's bundled 8×8 digits, with a fixed quarter as the test set."""

    def load_arrays(self, data_dir: Path) -> Arrays:
        return _load_digits()


class Npz(ArrayDataset):
    """A user's ``.npz`` file. Training rows that are copies of test rows are left out.

    Attributes:
        path: The file, with the arrays in ``ARRAY_NAMES``.
        positive: The positive labels. None selects 1 of 0/1, -1/1 or booleans, and otherwise the
            clear minority of two labels.
    """

    path: UserPath
    positive: int | str | tuple[int | str, ...] | None

    @field_validator("positive", mode="before")
    @classmethod
    def _parse_integers(cls, value: Any) -> Any:
        """Give "3" and 3, which select the same label, the same run hash."""
        if isinstance(value, list | tuple):
            return [cls._parse_integers(item) for item in value]
        is_integer = isinstance(value, str) and value.removeprefix("-").isdecimal()
        return int(value) if is_integer and str(int(value)) == value else value

    def load_arrays(self, data_dir: Path) -> Arrays:
        if not self.path.is_file():
            raise InputError(f"dataset.path: there is no file {self.path}")
        return _read_npz(self.path.resolve(), get_file_signature(self.path))

    def select_positive_classes(self, classes: np.ndarray) -> np.ndarray:
        distinct_classes, counts = np.unique(classes, return_counts=True)
        is_text = classes.dtype.kind == "U"
        names = [_format_label(value, is_text=is_text) for value in distinct_classes]
        values = self.positive if isinstance(self.positive, tuple) else (self.positive,)
        requested = {_format_label(value, is_text=is_text) for value in values if value is not None}
        requested = requested or get_conventional_positive(names)
        positive = select_positive_classes(
            Counter(dict(zip(names, counts, strict=True))), requested
        )
        return distinct_classes[[name in positive for name in names]]

    def load(self, data_dir: Path) -> ImageData:
        arrays = self.load_arrays(data_dir)
        duplicates = _find_npz_duplicates(self.path.resolve(), get_file_signature(self.path))
        classes = np.concatenate([arrays.y_train, arrays.y_test])
        cluster_ids = duplicates.get_cluster_ids(np.arange(len(classes)), classes)
        train_ids, test_ids = np.split(cluster_ids, [len(arrays.y_train)])
        is_leaked = np.isin(train_ids, test_ids)
        notes = []
        if is_leaked.any():
            notes.append(
                f"skipped {is_leaked.sum()} of the {len(is_leaked)} rows of x_train, starting with "
                f"row {is_leaked.argmax()}: they are copies of rows of x_test"
            )
        try:
            data = self._split(arrays, np.flatnonzero(~is_leaked), train_ids, data_dir)
        except InputError as error:
            raise InputError("; ".join([f"{self.path}: {error}", *notes])) from None
        if len(np.unique(train_ids[~is_leaked])) == len(train_ids):
            return data
        # Copies changed the splits, which the settings and the file's checksum no longer determine.
        splits_checksum = compute_checksum(data.train.rows, data.val.rows)
        return replace(data, checksum=f"{data.checksum}-{splits_checksum[:8]}", notes=tuple(notes))


def _format_label(value: Any, *, is_text: bool) -> str:
    """Return a label as text. For numeric labels, 1, 1.0, True and "1" all give "1"."""
    text = str(value)
    if is_text:
        return text
    text = {"true": "1", "false": "0"}.get(text.lower(), text)
    try:
        return str(float(text)).removesuffix(".0") if "." in text else text
    except ValueError:
        return text


@cache
def _load_digits() -> Arrays:
    from sklearn.datasets import load_digits

    digits = load_digits()
    images = np.repeat((digits.images * (255 / 16)).round().astype(np.uint8)[..., None], 3, axis=3)
    classes = digits.target.astype(np.int64)
    is_test = make_holdout_mask(classes, 0.25, 0, "digits")
    arrays = images[~is_test], classes[~is_test], images[is_test], classes[is_test]
    return Arrays(*arrays, compute_checksum(*arrays))


@lru_cache(maxsize=2)
def _find_npz_duplicates(path: Path, signature: tuple[int, int]) -> Duplicates:
    arrays = _read_npz(path, signature)
    return find_duplicates(arrays.x_train, arrays.x_test)


@lru_cache(maxsize=2)
def _read_npz(path: Path, _signature: tuple[int, int]) -> Arrays:
    """Read and validate a file. A sweep's jobs share the result until the signature changes."""
    try:
        with zipfile.ZipFile(path) as archive:
            byte_count = sum(member.file_size for member in archive.infolist())
        if byte_count > MAX_NPZ_BYTES:
            raise ValueError(
                f"it holds {byte_count / 2**30:.1f} GiB and the limit is {MAX_NPZ_BYTES >> 30} "
                "GiB; dataset=folder reads larger datasets from disk"
            )
        with np.load(path, allow_pickle=False) as stored:
            if missing_names := [name for name in ARRAY_NAMES if name not in stored]:
                raise ValueError(f"it lacks {', '.join(missing_names)}; it has {', '.join(stored)}")
            x_train, y_train = _validate_split(stored["x_train"], stored["y_train"], "train")
            x_test, y_test = _validate_split(stored["x_test"], stored["y_test"], "test")
        if x_train.shape[1:] != x_test.shape[1:]:
            raise ValueError(f"x_train has shape {x_train.shape} but x_test has {x_test.shape}")
        checksum = compute_checksum(x_train, y_train, x_test, y_test)
        if {y_train.dtype.kind, y_test.dtype.kind} & set("SU"):
            y_train = y_train.astype(str)
            y_test = y_test.astype(str)
    except (ValueError, OSError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"cannot read {path}: {error}") from None
    return Arrays(x_train, y_train, x_test, y_test, checksum)


def _validate_split(
    images: np.ndarray, classes: np.ndarray, split: str
) -> tuple[np.ndarray, np.ndarray]:
    """Return (N, H, W, 3) images and (N,) classes, or raise ``ValueError``."""
    if images.ndim == 3:
        images = images[..., None]
    if images.dtype != np.uint8 or images.ndim != 4 or images.shape[3] not in (1, 3):
        raise ValueError(
            f"x_{split} must be uint8 of shape (N, H, W, 3) or (N, H, W), "
            f"not {images.dtype} of shape {images.shape}"
        )
    if not images.size:
        raise ValueError(f"x_{split} is empty: it has shape {images.shape}")
    if classes.shape not in ((len(images),), (len(images), 1)):
        raise ValueError(f"y_{split} has shape {classes.shape} for {len(images)} images")
    if classes.dtype.kind == "f" and np.isnan(classes).any():
        raise ValueError(f"y_{split} holds NaN")
    return images.repeat(3, axis=3) if images.shape[3] == 1 else images, classes.reshape(-1)
