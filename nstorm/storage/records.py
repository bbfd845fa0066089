"""The schemas of a run's JSON files, and their migrations. This module does not import torch.

Format 1 (release 0.1.0) stored a hash of the package's source text as ``code``. Format 2 stores
the revisions of the run's components there, and adds ``force_id`` and ``checksums``.
"""

from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from nstorm.errors import InputError

FORMAT_VERSION = 2
INITIAL_CODE_VERSION = "1"
"""The ``code`` of a run whose components are all built in and at revision 1."""


class CorruptRecordError(InputError):
    """A stored record does not match its schema."""


class Record(BaseModel):
    """The base of all stored records."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    format_version: int = FORMAT_VERSION

    @classmethod
    def parse(cls, content: Any, *, built_in: bool = True) -> Self:
        """Migrate the decoded ``content`` of a file to the current format, and validate it.

        Args:
            content: A record of any format up to ``FORMAT_VERSION``.
            built_in: Whether the run's method, task, dataset and model were all built in.
                Format 1 does not record this, and only such runs are known to be revision 1.

        Raises:
            CorruptRecordError: If ``content`` does not match the schema.
            InputError: If a later release wrote ``content``.
        """
        version = content.get("format_version", 1) if isinstance(content, Mapping) else None
        if not isinstance(version, int):
            raise CorruptRecordError("expected a mapping with an integer format_version")
        if version > FORMAT_VERSION:
            raise InputError(
                f"format_version={version} was written by a newer nstorm; upgrade to open it"
            )
        migrated = {**content, "format_version": FORMAT_VERSION}
        if version == 1 and built_in and "code" in content:
            migrated["code"] = INITIAL_CODE_VERSION
        try:
            return cls.model_validate(migrated)
        except ValidationError as error:
            details = error.errors()[0]
            message = f"{'.'.join(map(str, details['loc']))}: {details['msg']}"
            raise CorruptRecordError(message.removeprefix(": ")) from None

    def to_dict(self) -> dict[str, Any]:
        """Return the content to store, without the optional fields that were never set."""
        return {"format_version": self.format_version} | self.model_dump(exclude_unset=True)


class RunInfo(Record):
    """``run.json``, written when a run starts.

    Attributes:
        code: The version of the run's code (``nstorm.runs.identity.compute_code_version``).
        steps: The total number of steps.
        force_id: The ID of the command that started the run, if that had ``force=true``.
    """

    code: str
    steps: int
    force_id: str | None = None


class RunResult(Record):
    """``result.json``, written when a run ends. The task's ``facts()`` are extra fields.

    Attributes:
        steps: The number of steps at the last evaluation.
        headline: The key in ``metrics`` that summarises the run. Only a failed run has none.
        error: Why a failed run failed.
        code: As in ``RunInfo``. Runs are comparable if ``settings`` and ``code`` are equal.
        settings: Everything but the seed that affects the result, as ``group.key`` entries.
        checksums: The SHA-256 of each output file, by name. Format 1 has none.
    """

    model_config = ConfigDict(extra="allow")

    status: Literal["finished", "diverged", "failed"]
    task: str
    method: str
    dataset: str
    seed: int
    steps: int
    samples: int | float | None = None
    queries: int | float | None = None
    passes: int | float | None = None
    train_seconds: float
    metrics: dict[str, Any]
    headline: str = ""
    error: str | None = None
    data_label: str
    code: str
    versions: dict[str, str]
    settings: dict[str, Any]
    checksums: dict[str, str] | None = None

    @model_validator(mode="after")
    def _check_required_entries(self) -> Self:
        budget = self.settings.get("trainer.steps") or self.settings.get("trainer.epochs")
        if not isinstance(budget, int | float):
            raise ValueError("settings has neither trainer.steps nor trainer.epochs")
        if self.status != "failed" and not self.headline:
            raise ValueError("headline is missing")
        has_headline_value = isinstance(self.metrics.get(self.headline), int | float)
        if self.status == "finished" and not has_headline_value:
            raise ValueError(f"metrics has no number for the headline {self.headline!r}")
        return self


class TrackingState(Record):
    """``wandb.json``: the ``id`` of the W&B run, and how many metric ``rows`` it has received."""

    id: str
    rows: int
