"""Decode the text files that users supply."""

import math

from nstorm.errors import InputError

_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]


def decode_text(content: bytes, *, max_mess_ratio: float = math.inf) -> str:
    """Return ``content`` as text, preferring UTF-8.

    Args:
        content: A file's bytes.
        max_mess_ratio: charset-normalizer's ``threshold``, above which a decoding is rejected.

    Raises:
        InputError: If no supported encoding fits.
    """
    from charset_normalizer import from_bytes

    matches = from_bytes(content, cp_isolation=_ENCODINGS, threshold=max_mess_ratio)
    if not matches:
        raise InputError(f'its encoding is none of {_ENCODINGS}; save it as "CSV UTF-8"')
    # A table has too few letters for the library's ranking, and valid UTF-8 is rarely accidental.
    return str(min(matches, key=lambda match: match.encoding != "utf_8"))
