"""Class names, and the choice of the positive classes."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple
from unicodedata import normalize

from nstorm.errors import InputError

_MAX_FORMATTED_NAMES = 20
_BINARY_NAMES = [("0", "1"), ("-1", "1"), ("false", "true"), ("no", "yes")]
"""Conventional (negative, positive) pairs of labels."""


class LabelledFile(NamedTuple):
    """An image file, with the ``split`` and ``subject`` that the user gave it, if any."""

    name: str
    class_name: str
    split: str | None = None
    subject: str | None = None


class Listing(NamedTuple):
    """A dataset's ``files``, relative to ``root``, and the names of its ``positive`` classes."""

    root: Path
    files: list[LabelledFile]
    positive: set[str]
    notes: list[str]


def normalise_name(name: str) -> str:
    """Return ``name`` in lower case and NFC, so that train/Dog and test/dog are one class."""
    return normalize("NFC", name).lower()


def format_names(names: Iterable[object]) -> str:
    """Return the distinct ``names`` for a message: sorted, comma-separated and truncated."""
    distinct_names = sorted(set(map(str, names)))
    text = ", ".join(distinct_names[:_MAX_FORMATTED_NAMES]) or "none"
    omitted_count = len(distinct_names) - _MAX_FORMATTED_NAMES
    return f"{text} and {omitted_count} more" if omitted_count > 0 else text


def get_conventional_positive(class_names: Iterable[str]) -> set[str]:
    """Return the positive name of a pair such as 0/1 or no/yes, or an empty set for other names."""
    names = set(class_names)
    return {positive for negative, positive in _BINARY_NAMES if names == {negative, positive}}


def select_positive_classes(class_counts: Counter[str], requested: set[str]) -> set[str]:
    """Return ``requested`` or, if it is empty, the clear minority of two classes.

    Raises:
        InputError: If a requested class does not exist, or the choice is ambiguous.
    """
    class_names = format_names(class_counts)
    if unknown_names := requested - class_counts.keys():
        raise InputError(
            f"dataset.positive: {format_names(unknown_names)} is not among the classes: "
            f"{class_names}"
        )
    if requested:
        return requested
    if len(class_counts) == 2:
        (_, majority_count), (minority_name, minority_count) = class_counts.most_common()
        if 2 * minority_count <= majority_count:
            return {minority_name}
    raise InputError(f"set dataset.positive to one or more of the classes: {class_names}")
