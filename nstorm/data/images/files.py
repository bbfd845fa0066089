"""The base class of datasets that are image files."""

import hashlib
import json
import os
from abc import abstractmethod
from dataclasses import replace
from pathlib import Path
from typing import Annotated, ClassVar, Self

from filelock import FileLock
from pydantic import Field, model_validator

from nstorm.config.settings import NonNegativeInt, OpenUnitFraction, UnitFraction, UserPath
from nstorm.data.base import Dataset
from nstorm.data.images.assignment import (
    get_assignments_path,
    inherit_assignments,
    read_assignments,
)
from nstorm.data.images.cache import update_cache
from nstorm.data.images.labels import Listing, normalise_name
from nstorm.data.images.splitter import Splitter
from nstorm.data.splits import ImageData
from nstorm.errors import InputError
from nstorm.storage.files import write_atomic

MAX_IMAGES = 2_000_000


class ImageFileDataset(Dataset):
    """Labelled image files. Copies of an image, and the images of a subject, share a split.

    Attributes:
        path: The dataset's location.
        positive: The positive classes. None selects the clear minority of two classes.
        size: The side, in pixels, of the square that images are resized to.
        val_share: The share of each class for validation, unless the user gave that split.
        test_share: The share of each class for testing, unless the user gave that split.
        seed: Seeds the splits.
        subject_hint: Names the setting that defines subjects, for error messages.
    """

    path: UserPath
    positive: str | tuple[str, ...] | None
    size: Annotated[int, Field(ge=8, le=1024)]
    val_share: UnitFraction
    test_share: OpenUnitFraction
    seed: NonNegativeInt

    kind: ClassVar[str] = "images"
    subject_hint: ClassVar[str]

    @model_validator(mode="after")
    def _check_shares(self) -> Self:
        if self.val_share + self.test_share >= 1:
            raise ValueError("dataset.val_share and dataset.test_share must sum to less than 1")
        return self

    @property
    def positive_names(self) -> set[str]:
        """The normalised names in ``positive``."""
        names = (self.positive,) if isinstance(self.positive, str) else self.positive or ()
        return {normalise_name(name) for name in names}

    @abstractmethod
    def list_files(self) -> Listing:
        """Return the labelled files without decoding them.

        Raises:
            InputError: If the labels are missing, inconsistent or ambiguous.
        """

    def load(self, data_dir: Path) -> ImageData:
        listing = self.list_files()
        names = [file.name for file in listing.files]
        if len(names) > MAX_IMAGES:
            raise InputError(f"{self.path} has {len(names):,} images; the limit is {MAX_IMAGES:,}")
        location_hash = hashlib.sha256(os.fsencode(self.path.resolve())).hexdigest()[:12]
        cache_directory = data_dir / "folders" / location_hash
        cache_directory.mkdir(parents=True, exist_ok=True)
        with FileLock(cache_directory / ".lock"):
            cache = update_cache(listing.root, names, self.size, cache_directory)
            splitter = Splitter(listing, cache)
            given_splits = {image.file.split for image in splitter.images}
            shares = {"test": self.test_share, "val": self.val_share}
            shares = {split: share for split, share in shares.items() if split not in given_splits}
            path = get_assignments_path(cache_directory, shares, self.seed)
            stored = read_assignments(path)
            digests = {image.digest for image in splitter.images}
            inherited = inherit_assignments(path, stored, digests)
            try:
                data, assignments = self._split(splitter, shares, inherited)
            except InputError:
                # Part of another dataset, such as its training images, needs splits of its own.
                data, assignments = self._split(Splitter(listing, cache), shares, stored)
            if assignments != stored:
                write_atomic(path, json.dumps(assignments))
        return replace(data, cache_directory=cache_directory)

    def _split(
        self, splitter: Splitter, shares: dict[str, float], stored: dict[str, str]
    ) -> tuple[ImageData, dict[str, str]]:
        """Return the data, and ``stored`` extended with the newly drawn splits."""
        digest_splits = splitter.assign(shares, stored, self.seed)
        try:
            data = splitter.build_data(digest_splits, self.path.resolve().name)
        except InputError as error:
            raise InputError(f"{error}. {self._explain_missing_class(splitter)}") from None
        drawn_splits = {
            digest: split
            for digest, split in digest_splits.items()
            if split == "train" or split in shares
        }
        return data, drawn_splits | stored

    def _explain_missing_class(self, splitter: Splitter) -> str:
        causes = ["Copies of an image share a split, and keep it until dataset.seed changes"]
        if any(file.subject for file in splitter.listing.files):
            causes.append(f"The images of a subject share a split; {self.subject_hint}")
        if splitter.notes:
            causes.append(f"The last of {len(splitter.notes)} notes: {splitter.notes[-1]}")
        return ". ".join(causes)
