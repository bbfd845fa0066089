"""Write the files of one run, from its start to its result."""

import logging
import platform
import time
from typing import Any, Literal

import torch

from nstorm import __version__
from nstorm.runs.job import Run
from nstorm.runs.reuse import StartPlan
from nstorm.storage.checkpoint import Checkpoint
from nstorm.storage.files import remove_partial_files, write_atomic
from nstorm.storage.integrity import compute_file_checksum
from nstorm.storage.records import RunInfo, RunResult
from nstorm.storage.tensors import save_tensors
from nstorm.tasks.base import Row
from nstorm.tracking.tracker import Tracker

logger = logging.getLogger(__name__)


class RunWriter:
    """Writes the directory of ``run``, whose lock the caller holds.

    Args:
        run: The run to write.
        plan: What the run resumes from or replaces.
        tracker: Receives each row once it is on disk.

    Attributes:
        rows: The metrics so far. The training loop appends to them.
        seconds: The training time so far. The training loop updates it.
        result: None until the run has ended.
    """

    def __init__(self, run: Run, plan: StartPlan, tracker: Tracker) -> None:
        self.run = run
        self.rows: list[Row] = list(plan.checkpoint.rows) if plan.checkpoint else []
        self.seconds = plan.checkpoint.seconds if plan.checkpoint else 0.0
        self.result: RunResult | None = None
        self._directory = run.directory
        self._tracker = tracker
        # A run that is resumed with other_code=keep does not become a run of the current code.
        self._code = plan.info.code if plan.info else run.job.code
        self._force_id = run.job.origin.command_id if run.job.options.force else None
        self._archives_directory = plan.archives_directory
        self._reason = plan.reason

    def start(self, step: int, total_steps: int) -> None:
        """Record that training starts or resumes at ``step``."""
        job = self.run.job
        self._prepare_directory()
        self._directory.delete_record(RunResult)
        info = RunInfo(code=self._code, steps=total_steps, force_id=self._force_id)
        self._directory.write_record(info)
        remove_partial_files(self._directory.path)
        self._directory.write_config({**job.config, "seeds": [self.run.seed]})
        self._directory.add_experiment(job.options.label)
        self._directory.append_log(
            f"{job.title}, seed {self.run.seed}, from step {step} of {total_steps}",
            *self.run.data.notes,
        )

    def save_checkpoint(self, state: Any, trial_state: dict[str, Any]) -> None:
        """Write ``checkpoint.pt``, with this run's part of the state, and ``metrics.csv``."""
        checkpoint = Checkpoint(
            state=state, trial=trial_state, rows=self.rows, seconds=self.seconds
        )
        checkpoint.save(self._directory.checkpoint_path)
        self._write_metrics()

    def finish(self, metrics: Row, files: dict[str, Any], facts: dict[str, Any]) -> None:
        """End the run after its final checkpoint.

        Args:
            metrics: The final metrics.
            files: Output files by name: text, or an object for ``torch.save``.
            facts: Further fields of ``result.json``.
        """
        for name, content in files.items():
            write = write_atomic if isinstance(content, str) else save_tensors
            write(self._directory.path / name, content)
        self._write_result("finished", metrics, ["metrics.csv", *files], facts)

    def record_divergence(self, facts: dict[str, Any]) -> None:
        """End the run because its state or a metric is not finite."""
        self._write_metrics()
        self._write_result("diverged", {}, ["metrics.csv"], facts)

    def record_failure(self, error: str, traceback_text: str) -> None:
        """End the run because of an exception.

        Raises:
            OSError: If the failure cannot be recorded either.
        """
        self._prepare_directory()
        self._directory.append_log(traceback_text)
        self._write_result("failed", {}, [], {"error": error})

    def _prepare_directory(self) -> None:
        path = self._directory.path
        if self._reason:
            logger.warning("Repeating %s (%s)", path.name, self._reason)
            self._reason = None
        if self._archives_directory:
            archive = self.run.job.options.output_dir / ".replaced"
            archive.mkdir(exist_ok=True)
            archived_path = path.rename(archive / f"{path.name}_{time.time_ns()}")
            logger.warning("The old directory is now %s", archived_path)
            self._archives_directory = False
        path.mkdir(parents=True, exist_ok=True)

    def _write_metrics(self) -> None:
        self._directory.write_metrics(self.rows)
        self._tracker.send_rows(self.rows)

    def _write_result(
        self,
        status: Literal["finished", "diverged", "failed"],
        metrics: Row,
        file_names: list[str],
        facts: dict[str, Any],
    ) -> None:
        job = self.run.job
        last_row = self.rows[-1] if self.rows else {}
        fields: dict[str, Any] = {
            "status": status,
            "task": job.task.name,
            "method": job.method.name,
            "dataset": job.dataset.name,
            "seed": self.run.seed,
            "steps": last_row.get("step", 0),
            **{key: last_row[key] for key in ("samples", "queries", "passes") if key in last_row},
            "train_seconds": self.seconds,
            "metrics": metrics,
            **facts,
            "data_label": job.dataset.label,
            "code": self._code,
            "versions": {
                "nstorm": __version__,
                "torch": str(torch.__version__),
                "python": platform.python_version(),
            },
            "settings": self.run.settings,
            "checksums": {
                name: compute_file_checksum(self._directory.path / name) for name in file_names
            },
        }
        result = RunResult.model_validate(fields)
        self._directory.append_log(f"{status} {metrics or ''}")
        self._directory.write_record(result)
        self.result = result
        self._tracker.finish({"status": status, **metrics}, failed=status == "failed")
