"""Log messages and progress bars, on standard error."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm


@contextmanager
def log_to_console() -> Iterator[None]:
    """Print the package's log records from ``INFO`` up, without breaking progress bars."""
    logger = logging.getLogger("nstorm")
    previous_level = logger.level
    previous_handlers = logger.handlers
    logger.setLevel(logging.INFO)
    # logging_redirect_tqdm adds no handler; it replaces every console handler with one of its own.
    logger.handlers = [*previous_handlers, logging.StreamHandler()]
    try:
        with logging_redirect_tqdm([logger]):
            yield
    finally:
        logger.setLevel(previous_level)
        logger.handlers = previous_handlers


def create_progress_bar(**options: Any) -> tqdm:
    """Return a ``tqdm`` bar that redraws only every 30 s if stderr is not a terminal."""
    interval = 0.2 if sys.stderr.isatty() else 30
    return tqdm(mininterval=interval, maxinterval=3 * interval, dynamic_ncols=True, **options)
