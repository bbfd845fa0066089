"""Mirror a run to Weights & Biases. An error here never fails the run."""

import logging
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from nstorm.storage.records import TrackingState
from nstorm.storage.run_directory import RunDirectory
from nstorm.tracking.client import WandbSettings, open_run, resolve_mode

logger = logging.getLogger(__name__)


class Tracker:
    """One W&B run, opened when the first rows are sent.

    Args:
        settings: The mode, project and entity.
        directory: The run directory, which holds W&B's files and ``wandb.json``.
        **run_options: Further arguments of ``open_run``, such as ``group`` and ``config``.
    """

    def __init__(
        self, settings: WandbSettings, directory: RunDirectory, **run_options: Any
    ) -> None:
        self._settings = settings
        self._directory = directory
        self._run_options = run_options
        self._run: Any = None
        self._is_enabled = True

    def send_rows(self, rows: Sequence[Mapping[str, float]]) -> None:
        """Log those of the run's ``rows`` that no earlier call or process has sent.

        A row's W&B step is its index, so the steps of a resumed run continue.
        """
        with self._disable_on_error():
            if not self._is_enabled or resolve_mode(self._settings.mode) == "disabled":
                return
            state = self._directory.read_record(TrackingState)
            state = state or TrackingState(id=uuid.uuid4().hex[:12], rows=0)
            if self._run is None:
                self._open_run(state.id)
            for index in range(state.rows, len(rows)):
                self._run.log(dict(rows[index]), step=index, commit=True)
            sent_count = max(state.rows, len(rows))
            self._directory.write_record(TrackingState(id=state.id, rows=sent_count))

    def finish(self, summary: Mapping[str, Any], *, failed: bool) -> None:
        """End the W&B run, if it is open, with ``summary`` added to its summary."""
        if self._run is not None:
            with self._disable_on_error():
                self._run.summary.update(summary)
                self._run.finish(exit_code=int(failed))
            self._run = None

    def close(self) -> None:
        """End the W&B run as failed, unless ``finish`` has been called."""
        self.finish({}, failed=True)

    def _open_run(self, run_id: str) -> None:
        self._run = open_run(
            self._settings,
            id=run_id,
            resume="allow",
            name=self._directory.path.name,
            dir=self._directory.path,
            **self._run_options,
        )
        self._run.define_metric("*", step_metric="samples")

    @contextmanager
    def _disable_on_error(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._is_enabled = False
            # The error's text is left out, because it could contain the API key.
            logger.warning(
                "W&B failed (%s); %s continues without it",
                type(error).__name__,
                self._directory.path.name,
            )
