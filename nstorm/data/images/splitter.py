"""Split decoded files so that no copy and no subject is in two splits."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from typing import NamedTuple

import numpy as np

from nstorm.data.base import compute_checksum
from nstorm.data.images.assignment import Sample, assign_splits
from nstorm.data.images.cache import ImageCache
from nstorm.data.images.duplicates import merge_groups
from nstorm.data.images.labels import LabelledFile, Listing, format_names
from nstorm.data.splits import SPLIT_NAMES, ImageData, Split

MAX_SUBJECTS_PER_IMAGE = 2
"""An image with copies under more subjects, such as a blank scan, would join them all."""


class _Image(NamedTuple):
    row: int
    digest: str
    is_positive: bool
    file: LabelledFile


class Splitter:
    """Groups the usable images of ``listing``, whose rows match those of ``cache``.

    Attributes:
        images: The images that have not been skipped.
        notes: The listing's notes, and the reason for each skipped image.
    """

    def __init__(self, listing: Listing, cache: ImageCache) -> None:
        self.listing = listing
        self.cache = cache
        self.notes = list(listing.notes)
        self.images = [
            _Image(row, entry.digest, file.class_name in listing.positive, file)
            for row, (file, entry) in enumerate(zip(listing.files, cache.entries, strict=True))
        ]
        self._classes = np.array([file.class_name for file in listing.files])
        self._skip({row: entry.error for row, entry in enumerate(cache.entries) if entry.error})
        self._skip_conflicting_duplicates()
        rows = np.array([image.row for image in self.images], dtype=int)
        cluster_ids = cache.duplicates.get_cluster_ids(rows, self._classes[rows])
        self._cluster_ids = dict(zip(rows.tolist(), cluster_ids.tolist(), strict=True))
        self._skip_shared_images()
        self._group_ids = np.full(len(listing.files), -1)
        self._group_ids[[image.row for image in self.images]] = merge_groups(
            [self._cluster_ids[image.row] for image in self.images],
            [image.file.subject for image in self.images],
        )

    def assign(
        self, shares: Mapping[str, float], stored: Mapping[str, str], seed: int
    ) -> dict[str, str]:
        """Return each digest's split, and skip the images that would leak across splits.

        The arguments are those of ``assign_splits``. A ``val`` or ``test`` split that the user
        gave takes precedence over ``stored``.
        """
        group_ids = self._group_ids[[image.row for image in self.images]]
        given_splits = {}
        samples = {}
        leaks = {}
        for group_id, group in enumerate(self._group_by(group_ids.tolist())):
            anchor = max(group, key=lambda image: SPLIT_NAMES.index(image.file.split or "train"))
            for image in group:
                if image.file.split != anchor.file.split:
                    leaks[image.row] = f"a copy of {anchor.file.name}, or of its subject's images"
                elif image.file.split in ("val", "test"):
                    given_splits[image.digest] = image.file.split
                else:
                    samples[image.digest] = Sample(image.digest, image.file.class_name, group_id)
        drawn_splits = assign_splits(list(samples.values()), shares, stored, seed)
        for image in self.images:
            split = drawn_splits.get(image.digest)
            if split and stored.get(image.digest, split) != split:
                leaks[image.row] = (
                    f"it was assigned to {stored[image.digest]}, but its copies or its subject are "
                    f"in {split}; change dataset.seed to draw all splits again"
                )
        self._skip(leaks)
        return drawn_splits | given_splits

    def build_data(self, digest_splits: Mapping[str, str], title: str) -> ImageData:
        """Return the splits for the result of ``assign``. ``title`` starts the summary note.

        Raises:
            InputError: If the training or the test split lacks a class.
        """
        names = [file.name for file in self.listing.files]
        # In digest order, so that renaming files changes nothing.
        ordered_images = sorted(self.images, key=lambda image: image.digest)
        splits = {}
        for name in SPLIT_NAMES:
            members = [image for image in ordered_images if digest_splits[image.digest] == name]
            rows = np.array([image.row for image in members], dtype=int)
            labels = np.array([image.is_positive for image in members], dtype=bool)
            splits[name] = Split(self.cache.images, rows, labels, names, self._group_ids)
        content = sorted(
            f"{image.digest}{digest_splits[image.digest]}{image.is_positive}"
            for image in self.images
        )
        scale = self.cache.intensity_scale
        notes = list(self.notes)
        if scale:
            content.append(repr(np.array(scale).tolist()))
            notes.append(f"pixel values from {scale.values[0]:g} to {scale.values[-1]:g} are 0-255")
        positive = ", ".join(sorted(self.listing.positive))
        negative = format_names(set(self._classes) - self.listing.positive)
        counts = ", ".join(
            f"{name} {len(split)} ({split.labels.sum()} positive)" for name, split in splits.items()
        )
        return ImageData(
            train=splits["train"],
            val=splits["val"],
            test=splits["test"],
            positive=positive,
            classes=self._classes,
            intensity_scale=scale,
            checksum=compute_checksum(np.array(content, dtype=bytes)),
            notes=(*notes, f"{title}: {positive} is positive, {negative} negative; {counts}"),
        )

    def _skip_conflicting_duplicates(self) -> None:
        reasons: dict[int, str] = {}
        for copies in self._group_by(image.digest for image in self.images):
            if len({image.is_positive for image in copies}) > 1:
                names = format_names(image.file.name for image in copies)
                reason = f"identical files have both labels ({names})"
                reasons |= {image.row: reason for image in copies}
        self._skip(reasons)

    def _skip_shared_images(self) -> None:
        reasons: dict[int, str] = {}
        for copies in self._group_by(self._cluster_ids[image.row] for image in self.images):
            subject_count = len({image.file.subject for image in copies} - {None})
            if subject_count > MAX_SUBJECTS_PER_IMAGE:
                reason = f"{subject_count} subjects have a copy of this image"
                reasons |= {image.row: reason for image in copies}
        self._skip(reasons)

    def _group_by(self, keys: Iterable[Hashable]) -> Iterable[list[_Image]]:
        groups = defaultdict(list)
        for key, image in zip(keys, self.images, strict=True):
            groups[key].append(image)
        return groups.values()

    def _skip(self, reasons: Mapping[int, str]) -> None:
        """Remove the images whose rows are in ``reasons``, with a note for each."""
        files = self.listing.files
        self.notes += [f"skipped {files[row].name}: {reason}" for row, reason in reasons.items()]
        self.images = [image for image in self.images if image.row not in reasons]
