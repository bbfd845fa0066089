"""``dataset=manifest``: a CSV file of image paths, labels and optional groups."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar

from nstorm.data.images.files import ImageFileDataset
from nstorm.data.images.labels import (
    LabelledFile,
    Listing,
    format_names,
    get_conventional_positive,
    normalise_name,
    select_positive_classes,
)
from nstorm.data.images.listing import find_unsupported_files
from nstorm.data.text import decode_text
from nstorm.errors import InputError

MAX_MANIFEST_BYTES = 256 << 20
_MAX_HEADER_LINE = 20
_MISSING_VALUES = {"", "?", "na", "n/a", "#n/a", "nan", "null"}
_SUBJECT_COLUMN = re.compile(r"(patient|subject)([\W_]?id)?")


class ManifestDataset(ImageFileDataset):
    """Images that a table lists. Column names and labels are matched without regard to case.

    Attributes:
        image_column: The column of paths, which are absolute or relative to the table's directory.
        label_column: The column of classes.
        group_column: The column of subjects. None selects a patient or subject column, if any.
    """

    image_column: str
    label_column: str
    group_column: str | None

    subject_hint: ClassVar[str] = "dataset.group_column names the column of subjects"

    def list_files(self) -> Listing:
        root = self.path.parent.resolve()
        header, rows = self._read_table()
        columns = [self.image_column, self.label_column]
        notes = []
        if self.group_column is not None:
            columns.append(self.group_column)
        elif subject_column := next(filter(_SUBJECT_COLUMN.fullmatch, header), None):
            columns.append(subject_column)
            notes.append(f"images with the same {subject_column} share a split")
        indices = [self._find_column(header, column) for column in columns]
        files = []
        for line, row in rows:
            cells = [row[index].strip() if index < len(row) else "" for index in indices]
            for column, cell in zip(columns, cells, strict=True):
                if cell.lower() in _MISSING_VALUES:
                    raise InputError(f"{self.path}, line {line}: {column} is missing ({cell!r})")
            if any(cell.strip() for cell in row[len(header) :]):
                raise InputError(
                    f"{self.path}, line {line}: more cells than the header has columns"
                )
            name = cells[0].replace("\\", "/")
            if not (root / name).is_file():
                raise InputError(f"{self.path}, line {line}: there is no file {root / name}")
            subject = _normalise_cell(cells[2]) if len(cells) > 2 else None
            files.append(LabelledFile(name, _normalise_cell(cells[1]), subject=subject))
        unsupported = find_unsupported_files(root, [file.name for file in files])
        notes += [f"skipped {name}: {error}" for name, error in unsupported.items()]
        files = [file for file in files if file.name not in unsupported]
        class_counts = Counter(file.class_name for file in files)
        if len(class_counts) < 2:
            raise InputError(
                f"{self.path} needs readable images of two classes in {self.label_column}; found "
                f"{format_names(class_counts)}, and {len(unsupported)} unsupported files"
            )
        requested = {_normalise_cell(name) for name in self.positive_names}
        requested = requested or get_conventional_positive(class_counts)
        return Listing(root, files, select_positive_classes(class_counts, requested), notes)

    def _read_table(self) -> tuple[list[str], list[tuple[int, list[str]]]]:
        """Return the normalised header, and the line number and cells of each row below it."""
        if not self.path.is_file():
            raise InputError(f"dataset.path: there is no file {self.path}")
        if self.path.stat().st_size > MAX_MANIFEST_BYTES:
            raise InputError(f"{self.path} exceeds the limit of {MAX_MANIFEST_BYTES >> 20} MiB")
        try:
            text = decode_text(self.path.read_bytes(), max_mess_ratio=10)
        except InputError:
            raise InputError(f'{self.path} is not a text file; save it as "CSV UTF-8"') from None
        for delimiter in ",;\t|":
            rows = _parse_rows(text, delimiter, self.path)
            for line, row in rows:
                header = [_normalise_cell(cell) for cell in row]
                if _normalise_cell(self.image_column) in header and len(header) > 1:
                    return header, list(rows)
                if line > _MAX_HEADER_LINE:
                    break
        first_line = text.strip().partition("\n")[0].strip()[:200]
        raise InputError(
            f"{self.path} has no column {self.image_column}; set dataset.image_column and "
            f"dataset.label_column to names in its header. Its first line is: {first_line}"
        )

    def _find_column(self, header: list[str], column: str) -> int:
        name = _normalise_cell(column)
        if header.count(name) != 1:
            raise InputError(
                f"{self.path} has {header.count(name)} columns named {column}; set "
                f"dataset.label_column and dataset.group_column to one of: {format_names(header)}"
            )
        return header.index(name)


def _parse_rows(text: str, delimiter: str, path: Path) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and the cells of each row that is not blank."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        yield from ((reader.line_num, row) for row in reader if "".join(row).strip())
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}") from None


def _normalise_cell(cell: str) -> str:
    """Normalise a name, and write an integer such as 1.0 or 1.00e+00 without its suffix."""
    return re.sub(r"^(-?\d+)([.,]0+)?(e\+0+)?$", r"\1", normalise_name(cell.strip()))
