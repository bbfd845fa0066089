"""List the files under a directory that are, or may be, images."""

import os
from pathlib import Path

from nstorm.data.images.decode import open_image
from nstorm.errors import InputError

IMAGE_SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
    *(".ppm", ".pgm", ".pbm", ".jp2", ".avif"),
}
METADATA_SUFFIXES = {
    *(".aae", ".csv", ".db", ".doc", ".docx", ".html", ".ini", ".ipynb", ".json", ".jsonl"),
    *(".lnk", ".log", ".md", ".py", ".rtf", ".sh", ".toml", ".tsv", ".txt", ".url", ".xls"),
    *(".xlsx", ".xml", ".xmp", ".yaml", ".yml"),
}
"""Files that are certainly not images. Any other file is either read or reported as skipped."""
_SYSTEM_DIRECTORIES = {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN"}


def list_image_files(root: Path) -> list[str]:
    """Return the sorted POSIX paths, relative to ``root``, of all but hidden and metadata files.

    Symbolic links are followed, except those to an ancestor directory.

    Raises:
        InputError: If a directory cannot be listed.
    """
    names = []
    pending = [("", {root.resolve()})]
    while pending:
        prefix, ancestors = pending.pop()
        try:
            entries = list(os.scandir(root / prefix))
        except OSError as error:
            raise InputError(f"cannot list {root / prefix}: {error.strerror}") from None
        for entry in entries:
            if entry.name.startswith(".") or entry.name in _SYSTEM_DIRECTORIES:
                continue
            if entry.is_dir():
                if (target := Path(entry).resolve()) not in ancestors:
                    pending.append((f"{prefix}{entry.name}/", ancestors | {target}))
            # Opening a pipe or a device would block. A broken link is listed, to be reported.
            elif _get_suffix(entry.name) not in METADATA_SUFFIXES and (
                entry.is_file() or not Path(entry).exists()
            ):
                names.append(prefix + entry.name)
    return sorted(names)


def find_unsupported_files(root: Path, names: list[str]) -> dict[str, str]:
    """Return the error for each of ``names`` that has neither an image's suffix nor its header."""
    errors = {}
    for name in names:
        if _get_suffix(name) not in IMAGE_SUFFIXES:
            try:
                with open_image(root / name):
                    pass
            except InputError as error:
                errors[name] = str(error)
    return errors


def _get_suffix(name: str) -> str:
    return name[name.rfind(".") :].lower()
