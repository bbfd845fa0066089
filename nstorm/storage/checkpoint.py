"""The schema of ``checkpoint.pt``. Format 1 has the same fields, without ``format_version``."""

from pathlib import Path
from typing import Any, Self, TypedDict

from pydantic import ConfigDict
from torch import Tensor

from nstorm.errors import InputError
from nstorm.storage.integrity import is_intact_archive
from nstorm.storage.records import CorruptRecordError, Record
from nstorm.storage.tensors import load_tensors, save_tensors


class RunState(TypedDict):
    """The fields of ``nstorm.problem.State`` for one run: tensors have no run axis."""

    x: Tensor
    y: Tensor | None
    memory: dict[str, Tensor]
    t: int
    samples: int | float
    queries: int | float


class Checkpoint(Record):
    """Everything that one run resumes from.

    Attributes:
        state: The method's state.
        trial: The result of ``Trial.state_dict``.
        rows: The rows of ``metrics.csv`` so far.
        seconds: The training time so far.
    """

    model_config = ConfigDict(arbitrary_types_allowed=True)

    state: RunState
    trial: dict[str, Any]
    rows: list[dict[str, int | float]]
    seconds: float

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read the checkpoint at ``path``.

        Raises:
            CorruptRecordError: If the file is missing or corrupt.
            InputError: If a later release wrote it.
        """
        if not is_intact_archive(path):
            raise CorruptRecordError("truncated, or a CRC mismatch")
        try:
            content = load_tensors(path)
        except InputError as error:
            raise CorruptRecordError(str(error)) from None
        return cls.parse(content)

    def save(self, path: Path) -> None:
        """Replace ``path`` atomically."""
        save_tensors(path, dict(self))
