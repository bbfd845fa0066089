"""Parse the numbers and dates that pandas does not recognise."""

import math
import re
from functools import lru_cache
from unicodedata import normalize

_MISSING = re.compile(r"-{0,2}|[–—?]|\.\.?|n[/.]?a\.?|nan|null|none|<na>|#[a-z/0 ]+[!?]?")
_NUMBER = re.compile(r"[+-]?(\d+([.,]\d+)?|\.\d+)(e[+-]?\d+)?")
_GROUPED = {
    ".": re.compile(r"[+-]?[1-9]\d{0,2}([,' ’]\d{3})+(\.\d+)?"),
    ",": re.compile(r"[+-]?[1-9]\d{0,2}([.' ’]\d{3})+(,\d+)?"),
}
_MONTHS = "january february march april may june july august september october november december"
_MONTH = rf"({'|'.join(f'{name}|{name[:3]}' for name in _MONTHS.split())}|sept)\.?"
_DATE = re.compile(
    rf"""(\d{{1,4}}[-/.]\ ?\d{{1,2}}[-/.]\ ?\d{{1,4}}     # 2020-01-31, 31.1.20
    | \d{{4}}[-/m]\d{{1,2}} | \d{{1,2}}[-/]\d{{4}} | \d{{4}}[-\ ]?[qw]\d\d? | q\d[-\ ]\d{{4}}
    | \d{{4}}年\d{{1,2}}月(\d{{1,2}}日)?
    | ([a-z]{{3,9}},\ )?(\d{{1,4}}(st|nd|rd|th|\.)?[-/\ ]?)?{_MONTH}[-/\ ]?
      (\d\d?(st|nd|rd|th)?,?[-/\ ])?\d{{2,4}}             # 31 Jan 2020, Jan 31, 2020, Jan-20
    )([t\ ,]+\d\d?:\d\d.*)?""",
    re.IGNORECASE | re.VERBOSE,
)


@lru_cache(maxsize=1 << 16)
def parse_number(cell: str, decimal: str = ".") -> float | None:
    """Return the value of ``cell``, NaN for a missing value, or None for text.

    Percent and currency signs are ignored. ``decimal`` is the file's decimal mark, which decides
    whether 1,234 has a thousands separator.
    """
    text = normalize("NFKC", cell).lower().strip(" \t\ufeff\u200b")
    if _MISSING.fullmatch(text):
        return math.nan
    text = re.sub(r"\s*[%$€£¥]\s*|^'", "", text).replace("−", "-").replace("–", "-")
    if text.endswith("-") or (text.startswith("(") and text.endswith(")")):
        text = f"-{text[:-1].lstrip('(').strip()}"
    if _GROUPED[decimal].fullmatch(text):
        text = re.sub(rf"[^-\d{decimal}]", "", text)
    return float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else None


def is_date(cell: str) -> bool:
    """Return whether ``cell`` is written as a date. 20200131 counts as a number."""
    return _DATE.fullmatch(cell) is not None


def is_compact_date(cell: str) -> bool:
    """Return whether ``cell`` has the form YYYYMM or YYYYMMDD."""
    return re.fullmatch(r"(1[89]|20)\d\d(0[1-9]|1[0-2])([0-3]\d)?", cell) is not None


def is_value(cell: str) -> bool:
    """Return whether ``cell`` is a number, a missing value or a date."""
    return any(parse_number(cell, decimal) is not None for decimal in ".,") or is_date(cell)
