"""Decode a dataset's image files once, into a memory-mapped file and a JSON index."""

import hashlib
import io
import json
import mmap
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nstorm.console import create_progress_bar
from nstorm.data.base import get_file_signature
from nstorm.data.images.decode import decode_image, map_in_threads, read_intensity_profile
from nstorm.data.images.duplicates import Duplicates, find_duplicates
from nstorm.data.images.intensity import IntensityProfile, IntensityScale, fit_intensity_scale
from nstorm.errors import InputError
from nstorm.storage.files import open_atomic, remove_partial_files, write_atomic

FORMAT_VERSION = 2
"""Format 1 lacks the intensity profiles, the intensity scale and the duplicates."""
MAX_FILE_BYTES = 256 << 20

type FileKey = tuple[str, int, int]
"""A file's name, size in bytes and modification time."""


class CacheEntry(NamedTuple):
    """The state of one file when it was decoded. With an ``error``, its pixels are zeros."""

    name: str
    byte_count: int
    modified_ns: int
    digest: str
    error: str
    profile: IntensityProfile | None = None

    @property
    def key(self) -> FileKey:
        return self.name, self.byte_count, self.modified_ns


class MappedImages:
    """A uint8 file of shape (count, size, size, 3), whose pages are released after each read."""

    def __init__(self, path: Path, count: int, size: int) -> None:
        self.shape = (count, size, size, 3)
        with path.open("rb") as stream:
            self._map = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
        self._array = np.frombuffer(self._map, np.uint8).reshape(self.shape)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        images = self._array[rows]
        if hasattr(mmap, "MADV_DONTNEED"):
            self._map.madvise(mmap.MADV_DONTNEED)
        return images


class ImageCache(NamedTuple):
    """Decoded files, with one row of ``images``, ``entries`` and ``duplicates`` for each."""

    images: MappedImages
    entries: list[CacheEntry]
    intensity_scale: IntensityScale | None
    duplicates: Duplicates


def update_cache(root: Path, names: Sequence[str], size: int, directory: Path) -> ImageCache:
    """Return the decoded images, decoding only those that are new or changed.

    Args:
        root: The directory that ``names`` are relative to.
        names: The files, in row order.
        size: The side of the square images, in pixels.
        directory: The cache directory. The caller must hold its lock.

    Raises:
        InputError: If the disk is too small, or the files have no common intensity scale.
    """
    index_path = directory / f"{size}px.json"
    previous, previous_version = _read_cache(index_path, size)
    previous_entries = previous.entries if previous else []
    keys = [_get_file_key(root, name) for name in names]
    has_same_files = keys == [entry.key for entry in previous_entries]
    if previous and has_same_files and previous_version == FORMAT_VERSION:
        return previous
    previous_rows = {
        entry.key: row for row, entry in enumerate(previous_entries) if not entry.error
    }

    def get_profile(key: FileKey) -> IntensityProfile | None:
        if key in previous_rows and previous_version == FORMAT_VERSION:
            return previous_entries[previous_rows[key]].profile
        try:
            return read_intensity_profile(_check_file_size(root, key))
        except InputError:  # Decoding reports the error.
            return None

    profiles = dict(zip(keys, map_in_threads(get_profile, keys), strict=True))
    scale = fit_intensity_scale([profile for profile in profiles.values() if profile])
    if previous and scale != previous.intensity_scale:
        previous_rows = {key: row for key, row in previous_rows.items() if not profiles.get(key)}

    def read_file(key: FileKey) -> tuple[np.ndarray, str, str]:
        if previous and key in previous_rows:
            row = previous_rows[key]
            return previous.images[np.array([row])], previous_entries[row].digest, ""
        try:
            content = _check_file_size(root, key).read_bytes()
            pixels = decode_image(io.BytesIO(content), (size, size), scale)
        except (InputError, OSError) as error:
            return np.zeros((size, size, 3), np.uint8), "", str(error)
        return pixels, hashlib.sha256(content).hexdigest()[:32], ""

    _check_disk_space(len(keys), size, directory)
    remove_partial_files(directory)
    keys_hash = hashlib.sha256(ascii(keys).encode()).hexdigest()[:12]
    pixels_path = directory / f"{size}px_{keys_hash}.u8"
    entries = []
    with open_atomic(pixels_path) as stream:
        results = create_progress_bar(
            iterable=map_in_threads(read_file, keys), total=len(keys), desc="decoding"
        )
        for key, (pixels, digest, error) in zip(keys, results, strict=True):
            stream.write(pixels.tobytes())
            entries.append(CacheEntry(*key, digest, error, profiles[key]))
    images = MappedImages(pixels_path, len(entries), size)
    duplicates = find_duplicates(images)
    index = {
        "format_version": FORMAT_VERSION,
        "pixels": pixels_path.name,
        "entries": entries,
        "intensity_scale": scale,
        "duplicates": [cluster_ids.tolist() for cluster_ids in duplicates],
    }
    write_atomic(index_path, json.dumps(index))
    for outdated_path in set(directory.glob(f"{size}px_*.u8")) - {pixels_path}:
        outdated_path.unlink()
    return ImageCache(images, entries, scale, duplicates)


def _get_file_key(root: Path, name: str) -> FileKey:
    try:
        return name, *get_file_signature(root / name)
    except OSError:  # A broken link. Decoding reports it.
        return name, 0, 0


def _check_file_size(root: Path, key: FileKey) -> Path:
    """Return the file's path, or raise ``InputError`` if it is over ``MAX_FILE_BYTES``."""
    name, byte_count, _ = key
    if byte_count > MAX_FILE_BYTES:
        raise InputError(f"the file exceeds the limit of {MAX_FILE_BYTES >> 20} MiB")
    return root / name


def _check_disk_space(image_count: int, size: int, directory: Path) -> None:
    required_bytes = image_count * size * size * 3
    free_bytes = shutil.disk_usage(directory).free
    if required_bytes > free_bytes:
        raise InputError(
            f"{image_count:,} images at {size} px need {required_bytes / 2**30:.1f} GiB in "
            f"{directory}, where {free_bytes / 2**30:.1f} GiB is free; lower dataset.size or "
            "choose another data_dir"
        )


def _read_cache(index_path: Path, size: int) -> tuple[ImageCache | None, int]:
    """Return the stored cache and its format version, or (None, 0) if it is absent or damaged."""
    try:
        index = json.loads(index_path.read_bytes())
        version = index["format_version"]
        if version == 1:
            index |= {"intensity_scale": None, "duplicates": [[], []]}
        elif version != FORMAT_VERSION:
            return None, 0
        entries = [CacheEntry(*fields) for fields in index["entries"]]
        entries = [
            entry._replace(profile=IntensityProfile(*entry.profile)) if entry.profile else entry
            for entry in entries
        ]
        images = MappedImages(index_path.with_name(index["pixels"]), len(entries), size)
        scale = index["intensity_scale"] and IntensityScale(*map(tuple, index["intensity_scale"]))
        duplicates = Duplicates(*map(np.array, index["duplicates"]))
    except (OSError, ValueError, KeyError, TypeError):
        return None, 0
    return ImageCache(images, entries, scale, duplicates), version
