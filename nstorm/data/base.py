"""The base classes of dataset settings and of loaded data."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np

from nstorm.config.settings import Settings


@dataclass(frozen=True, kw_only=True)
class Data:
    """The result of ``Dataset.load``.

    Attributes:
        checksum: A hash of the content, independent of file locations. It is part of run hashes.
        notes: Messages for the user about how the input was read.
    """

    checksum: str | None = None
    notes: tuple[str, ...] = ()


class Dataset(Settings):
    """Settings that select the data to read. The base class represents ``dataset=none``.

    Attributes:
        kind: The type of data. It must equal the task's ``data_kind``.
        unhashed: The settings that are excluded from run hashes.
    """

    name: str

    kind: ClassVar[str] = "none"
    unhashed: ClassVar[set[str]] = {"path"}

    @property
    def label(self) -> str:
        """A short name for run directories and reports."""
        return self.name

    def needs_download(self, data_dir: Path) -> bool:
        """Return whether ``load(data_dir)`` would access the network."""
        return False

    def load(self, data_dir: Path) -> Data:
        """Read the data, keeping downloads and caches in ``data_dir``.

        Raises:
            InputError: If the input is missing, invalid or ambiguous.
        """
        return Data()


def compute_checksum(*arrays: np.ndarray) -> str:
    """Return 16 hexadecimal digits of the SHA-256 of the arrays' dtypes, shapes and bytes."""
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(f"{array.dtype}{array.shape}".encode())
        digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()[:16]


def get_file_signature(path: Path) -> tuple[int, int]:
    """Return the size in bytes and the modification time in nanoseconds, as a cache key."""
    status = path.stat()
    return status.st_size, status.st_mtime_ns
