"""``dataset=folder``: a sub-directory for each class, with or without split directories."""

from typing import ClassVar

from nstorm.config.settings import NonNegativeInt, unhashed_default
from nstorm.data.images.files import ImageFileDataset
from nstorm.data.images.labels import Listing
from nstorm.data.images.layout import SUBJECT_HINT, parse_layout
from nstorm.data.images.listing import find_unsupported_files, list_image_files
from nstorm.errors import InputError


class ImageDirectoryDataset(ImageFileDataset):
    """Images that are labelled by their directories.

    Attributes:
        group_depth: How many directory levels, other than split and class, identify a subject.
    """

    group_depth: NonNegativeInt = unhashed_default(1)

    subject_hint: ClassVar[str] = SUBJECT_HINT

    def list_files(self) -> Listing:
        root = self.path.resolve()
        if not root.is_dir():
            raise InputError(f"dataset.path={self.path} is not a directory")
        names = list_image_files(root)
        unsupported = find_unsupported_files(root, names)
        notes = [f"skipped {name}: {error}" for name, error in unsupported.items()]
        image_names = [name for name in names if name not in unsupported]
        try:
            files, positive = parse_layout(image_names, self.positive_names, self.group_depth)
        except InputError as error:
            cause = f". Of {len(notes)} unsupported files, the first: {notes[0]}" if notes else ""
            raise InputError(f"{self.path}: {error}{cause}") from None
        unlabelled_names = sorted(set(image_names) - {file.name for file in files})
        notes += [f"skipped {name}: not in a class directory" for name in unlabelled_names]
        if subjects := {file.subject for file in files} - {None}:
            notes.append(f"each of {len(subjects)} subjects is in one split; {SUBJECT_HINT}")
        return Listing(root, files, positive, notes)
