"""Frozen, validated settings: the base of every method, task, dataset and model."""

import os
import pkgutil
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from nstorm.errors import InputError

Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Weight = Annotated[float, Field(gt=0, le=1)]
UnitFraction = Annotated[float, Field(ge=0, lt=1)]
OpenUnitFraction = Annotated[float, Field(gt=0, lt=1)]
PositiveInt = Annotated[int, Field(ge=1)]
NonNegativeInt = Annotated[int, Field(ge=0)]
Device = Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$")]


def _expand_path(value: Any) -> Path:
    if value is None:
        raise ValueError("a path must not be null")
    return Path(os.path.expanduser(str(value)))  # noqa: PTH111  Path's version raises on "~name".


UserPath = Annotated[Path, BeforeValidator(_expand_path)]


class Settings(BaseModel):
    """Values that never change during a run. Their defaults are in ``conf/``."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        defer_build=True,
    )

    revision: ClassVar[int] = 1
    """Increment this in a built-in method, task, dataset or model whose results change.

    Stored runs of another revision are trained again, and the report does not pool them.
    """

    @classmethod
    def parse(cls, values: Mapping[str, Any], section: str = "") -> Self:
        """Validate ``values`` and return them as settings.

        Args:
            values: The fields. ``_target_``, if present, names the subclass to instantiate.
            section: The config group, which prefixes the keys in error messages.

        Raises:
            InputError: If a field is missing, unknown or invalid, or ``_target_`` is not an
                importable subclass.
        """
        fields = dict(values)
        subclass = cls._import_subclass(fields.pop("_target_")) if "_target_" in fields else cls
        try:
            return subclass(**fields)
        except ValidationError as error:
            messages = [subclass._format_error(details, section) for details in error.errors()]
            raise InputError("; ".join(messages)) from None

    @classmethod
    def _import_subclass(cls, target: str) -> type[Self]:
        # Only subclasses are accepted, so a config file cannot name an arbitrary callable.
        try:
            subclass = pkgutil.resolve_name(target)
        except (ImportError, AttributeError, ValueError) as error:
            raise InputError(f"cannot import {target} ({error}); is it on PYTHONPATH?") from None
        if not (isinstance(subclass, type) and issubclass(subclass, cls)):
            raise InputError(f"{target} must be a subclass of {cls.__module__}.{cls.__name__}")
        return subclass

    @classmethod
    def _format_error(cls, details: Mapping[str, Any], section: str) -> str:
        key = ".".join(str(part) for part in (section, *details["loc"][:2]) if part != "")
        if details["type"] == "missing" or details["input"] is None:
            return f"{key} must be set"
        if details["type"] == "value_error":
            return str(details["ctx"]["error"])
        if details["type"] == "extra_forbidden":
            matches = get_close_matches(str(details["loc"][-1]), cls.model_fields, n=1)
            return f"{key} is not a setting" + (f" (did you mean {matches[0]}?)" if matches else "")
        return f"{key}={details['input']!r}: {details['msg'].lower()}"


def unhashed_default(default: Any) -> Any:
    """Declare a setting that is left out of ``model_dump``, and so of run hashes, at ``default``.

    A setting added after a release needs this, or every existing run directory would be renamed.
    """
    return Field(default=default, exclude_if=lambda value: value == default)
