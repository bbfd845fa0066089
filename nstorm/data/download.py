"""Download a file with retries, resuming by HTTP ``Range`` requests."""

import hashlib
import logging
import os
from collections.abc import Callable
from http import HTTPStatus
from pathlib import Path

from filelock import FileLock

from nstorm.console import create_progress_bar
from nstorm.errors import InputError
from nstorm.storage.files import remove_partial_files

logger = logging.getLogger(__name__)

TIMEOUT_SECONDS = 30
BACKOFF_SECONDS = 0.5
"""The wait before a retry. It doubles after each attempt that adds no bytes."""
MAX_STALLED_ATTEMPTS = 8
MAX_INITIAL_ATTEMPTS = 3
"""The limit until the first byte arrives, so that a machine without a network fails quickly."""
_CHUNK_BYTES = 1 << 14


class _TransientError(OSError):
    """A failure after which the same request may succeed."""


def download_file(url: str, path: Path, check: Callable[[Path], object]) -> Path:
    """Download ``url`` to ``path`` unless it exists, and return ``path``.

    The bytes are written to ``.<name>.part``, which a later call resumes, and which becomes
    ``path`` only after ``check`` accepts it. Concurrent calls download the file once.

    Args:
        url: An HTTP or HTTPS address.
        path: The destination.
        check: Raises InputError if the file at its argument is not the expected one.

    Raises:
        InputError: The retries are exhausted, or ``check`` rejects the file.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial_path = path.with_name(f".{path.name}.part")
    with FileLock(path.with_name(f".{path.name}.lock")):
        if path.exists():
            return path
        remove_partial_files(path.parent, path.name)
        try:
            was_resumed = _fetch_with_retries(url, partial_path, path.name)
            try:
                check(partial_path)
            except InputError:
                if not was_resumed:
                    raise
                # The file may have changed on the server between two requests.
                partial_path.unlink()
                _fetch_with_retries(url, partial_path, path.name)
                check(partial_path)
        except (OSError, InputError) as error:
            if isinstance(error, InputError):
                partial_path.unlink()
            action = (
                "Run the command again to resume, or fetch" if partial_path.exists() else "Fetch"
            )
            raise InputError(
                f"could not download {url} ({error}). {action} it by hand and save it as {path}"
            ) from None
        partial_path.replace(path)
    return path


def _get_size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _fetch_with_retries(url: str, partial_path: Path, label: str) -> bool:
    """Complete ``partial_path``, and return whether it holds bytes from an earlier request."""
    import tenacity

    largest_size = _get_size(partial_path)
    stalled_attempts = 0

    def record_failure(state: tenacity.RetryCallState) -> None:
        nonlocal largest_size, stalled_attempts
        size = _get_size(partial_path)
        stalled_attempts = 0 if size > largest_size else stalled_attempts + 1
        largest_size = max(largest_size, size)
        logger.info("%s: attempt %d ended at byte %d", label, state.attempt_number, size)

    def should_stop(_: tenacity.RetryCallState) -> bool:
        return stalled_attempts >= (MAX_STALLED_ATTEMPTS if largest_size else MAX_INITIAL_ATTEMPTS)

    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(_TransientError),
        after=record_failure,
        stop=should_stop,
        wait=lambda _: BACKOFF_SECONDS * 2 ** max(0, stalled_attempts - 1),
        reraise=True,
    )
    return retrying(_fetch_remainder, url, partial_path, label)


def _fetch_remainder(url: str, partial_path: Path, label: str) -> bool:
    """Make one request for the missing bytes, and return whether the existing bytes were kept."""
    import requests
    import urllib3

    offset = _get_size(partial_path)
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={offset}-"} if offset else {})
    try:
        with requests.get(url, headers=headers, stream=True, timeout=TIMEOUT_SECONDS) as response:
            status = response.status_code
            if offset and status == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                return True  # No bytes are missing.
            if status >= 500 or status in (
                HTTPStatus.REQUEST_TIMEOUT,
                HTTPStatus.TOO_MANY_REQUESTS,
            ):
                raise _TransientError(f"HTTP {status} {response.reason}")
            response.raise_for_status()
            if status != HTTPStatus.PARTIAL_CONTENT:
                offset = 0
            elif not response.headers.get("Content-Range", "").startswith(f"bytes {offset}-"):
                partial_path.unlink(missing_ok=True)
                raise _TransientError("the response has another byte range than the request")
            remaining = response.raw.length_remaining
            total = None if remaining is None else offset + remaining
            with (
                partial_path.open("ab" if offset else "wb") as stream,
                create_progress_bar(
                    desc=label, initial=offset, total=total, unit="B", unit_scale=True, leave=False
                ) as bar,
            ):
                # Some servers declare a .tar.gz as gzip-encoded; the checksum is of the raw bytes.
                while chunk := response.raw.read1(_CHUNK_BYTES, decode_content=False):
                    bar.update(stream.write(chunk))
                stream.flush()
                os.fsync(stream.fileno())
    except (requests.ConnectionError, requests.Timeout, urllib3.exceptions.HTTPError) as error:
        raise _TransientError(error) from error
    return offset > 0


def verify_checksum(path: Path, expected: str) -> None:
    """Raise InputError unless ``path`` has the checksum ``expected``, written ``algorithm:hex``."""
    algorithm, _, expected_digest = expected.partition(":")
    with path.open("rb") as stream:
        digest = hashlib.file_digest(stream, algorithm).hexdigest()
    if digest != expected_digest:
        raise InputError(f"its {algorithm} checksum is {digest}, expected {expected_digest}")
