"""Load the text of a table from a text file, a zip archive or a workbook."""

import csv
import io
import zipfile
import zlib
from pathlib import Path

from nstorm.data.text import decode_text
from nstorm.errors import InputError

MAX_BYTES = 100 << 20
_SAMPLE_ROWS = 1000
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def read_text(path: Path, sheet: str | None) -> str:
    """Return the content of ``path``. The worksheet ``sheet`` of a workbook is returned as CSV.

    Raises:
        InputError: The file is unreadable, or larger than ``MAX_BYTES`` when uncompressed.
    """
    is_workbook = path.suffix.lower() in _WORKBOOK_SUFFIXES
    try:
        _check_size(path.stat().st_size)
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                _check_size(sum(member.file_size for member in archive.infolist()))
                content = b"" if is_workbook else _read_only_member(archive)
        else:
            content = path.read_bytes()
    except (OSError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(str(error)) from None
    if is_workbook:
        return _convert_worksheet(path, sheet)
    return decode_text(content)


def _check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(f"it holds {size >> 20} MiB, and the limit is {MAX_BYTES >> 20} MiB")


def _read_only_member(archive: zipfile.ZipFile) -> bytes:
    names = [
        name
        for name in archive.namelist()
        if name.lower().endswith((".csv", ".txt", ".tsv")) and not name.startswith("__MACOSX")
    ]
    if len(names) != 1:
        raise InputError(f"a zip archive must hold one CSV or text file, and it holds {len(names)}")
    return archive.read(names[0])


def _convert_worksheet(path: Path, sheet: str | None) -> str:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with CalamineWorkbook.from_path(path) as workbook:
            if sheet is not None and sheet not in workbook.sheet_names:
                raise InputError(f"dataset.sheet={sheet} is not one of {workbook.sheet_names}")
            sheets = {
                name: workbook.get_sheet_by_name(name, load_merged_cells=False)
                for name in (workbook.sheet_names if sheet is None else [sheet])
            }
    except (OSError, CalamineError) as error:
        raise InputError(f"it is not a readable workbook ({error})") from None
    names = [
        name
        for name, worksheet in sheets.items()
        if sum(float in map(type, row) for row in worksheet.to_python(nrows=_SAMPLE_ROWS)) > 1
    ]
    if len(names) > 1:
        raise InputError(f"the worksheets {names} all hold numbers; select one with dataset.sheet")
    text = io.StringIO()
    csv.writer(text).writerows(
        [int(cell) if isinstance(cell, float) and cell.is_integer() else cell for cell in row]
        for row in sheets[(names or list(sheets))[0]].to_python(skip_empty_area=False)
    )
    return text.getvalue()
