"""The training loop."""

import math
from collections.abc import Sequence
from time import perf_counter

import torch

from nstorm import hardware
from nstorm.console import create_progress_bar
from nstorm.methods.stacking import stack_methods
from nstorm.runs import run_axis
from nstorm.runs.job import Job
from nstorm.runs.scheduler import Steps
from nstorm.runs.timer import TrainingTimer
from nstorm.runs.writer import RunWriter
from nstorm.storage.checkpoint import Checkpoint
from nstorm.tasks.base import Row, Trial


class TrainingLoop:
    """Trains the runs on one trial's run axis, with evaluations and checkpoints.

    Args:
        job: The job of the first run. The others' differ at most in numeric method settings.
        trial: The problem, built for the runs' seeds.
        writers: One for each run, in the order of the run axis.
        checkpoints: One for each run, all at the same step, or none to start at step 0.
    """

    def __init__(
        self,
        job: Job,
        trial: Trial,
        writers: Sequence[RunWriter],
        checkpoints: Sequence[Checkpoint],
    ) -> None:
        self._job = job
        self._trial = trial
        self._writers = writers
        self._state = job.method.start(trial)
        self._device = self._state.x.device
        self._method = stack_methods([writer.run.job.method for writer in writers], self._device)
        if checkpoints:
            states = [checkpoint.state for checkpoint in checkpoints]
            self._state = run_axis.stack_states(states, self._device)
            trial.load_state_dicts([checkpoint.trial for checkpoint in checkpoints])
        self._first_step = self._state.t
        self._restored_seconds = [writer.seconds for writer in writers]
        self._timer = TrainingTimer()

        trainer = job.options.trainer
        samples_per_step = self._method.samples_per_step(trial)
        self._total_steps = trainer.steps or math.ceil(
            (trainer.epochs or 0) * trial.epoch_size / samples_per_step - 1e-9
        )
        self._evaluation_steps = trial.evaluation_steps(
            self._total_steps, samples_per_step, trainer.evaluations
        )
        if self._evaluation_steps == {0}:  # The trial needs no training.
            self._total_steps = 0
        self._facts = {
            "headline": trial.headline,
            "hardware": hardware.describe_device(self._device),
            **trial.facts(),
        }

    def run(self) -> Steps:
        """Train until every run has finished or diverged, yielding before each step."""
        for writer in self._writers:
            writer.start(self._first_step, self._total_steps)
        with create_progress_bar(
            total=self._total_steps, initial=self._first_step, desc=self._describe_runs()
        ) as progress_bar:
            if self._first_step == 0 and 0 in self._evaluation_steps:
                self._evaluate()
            interval = self._job.options.trainer.checkpoint_seconds
            last_checkpoint_time = perf_counter()
            while self._state.t < self._total_steps and self._list_active_runs():
                yield
                if self._timer.is_warming_up:
                    self._take_warmup_step()
                    # The training time is not final yet, so postpone the next checkpoint.
                    last_checkpoint_time = perf_counter()
                else:
                    self._timer.add_seconds(self._take_step())
                progress_bar.update()
                is_evaluation_due = self._state.t in self._evaluation_steps
                is_checkpoint_due = perf_counter() - last_checkpoint_time >= interval
                if is_evaluation_due or is_checkpoint_due:
                    self._record_train_time()
                if is_evaluation_due:
                    progress_bar.set_postfix(self._evaluate(), refresh=False)
                if is_checkpoint_due and self._state.t < self._total_steps:
                    for index in self._list_active_runs():
                        self._save_checkpoint(index)
                    last_checkpoint_time = perf_counter()
        for index in self._list_active_runs():
            writer = self._writers[index]
            self._save_checkpoint(index)
            metrics, files = self._trial.conclude(self._state, index, writer.rows)
            writer.finish(metrics, files, self._facts)

    def _describe_runs(self) -> str:
        if len(self._writers) == 1:
            return f"{self._job.title} seed {self._writers[0].run.seed}"
        return f"{self._job.title} {len(self._writers)} runs"

    def _list_active_runs(self) -> list[int]:
        return [index for index, writer in enumerate(self._writers) if writer.result is None]

    def _take_step(self) -> float:
        """Take one step, and return the seconds that the host spent on it."""
        start_time = perf_counter()
        self._state = self._method.step(self._trial, self._state, self._total_steps)
        self._trial.observe(self._state)
        return perf_counter() - start_time

    def _wait_for_device(self) -> float:
        """Wait for the queued kernels, and return the seconds that this took."""
        start_time = perf_counter()
        if self._device.type == "cuda":
            torch.cuda.current_stream(self._device).synchronize()
        return perf_counter() - start_time

    def _take_warmup_step(self) -> None:
        """Time a step on its own, and correct the rows of the earlier warm-up steps with it."""
        previous_queries = self._state.queries
        seconds = self._take_step() + self._wait_for_device()
        self._timer.add_warmup_step(seconds, self._state.queries - previous_queries)
        for writer, restored_seconds in zip(self._writers, self._restored_seconds, strict=True):
            for row in writer.rows:
                if (step_count := int(row["step"]) - self._first_step) > 0:
                    share = self._timer.get_warmup_seconds(step_count) / len(self._writers)
                    row["seconds"] = restored_seconds + share

    def _record_train_time(self) -> None:
        """Update each run's training time. The runs of a trial share it equally."""
        if not self._timer.is_warming_up:
            self._timer.add_seconds(self._wait_for_device())
        share = self._timer.total_seconds / len(self._writers)
        for writer, restored_seconds in zip(self._writers, self._restored_seconds, strict=True):
            writer.seconds = restored_seconds + share

    def _evaluate(self) -> Row:
        """Add a row to each active run, end diverged runs, and return the metrics to display."""
        state = self._state
        metrics_by_run = self._trial.evaluate(state)
        diagnostics = {
            key: values.tolist() for key, values in self._method.diagnostics(state).items()
        }
        is_state_finite = state.is_finite().tolist()
        counters = {"step": state.t, "samples": state.samples, "queries": state.queries}
        metrics: Row = {}
        for index in self._list_active_runs():
            writer = self._writers[index]
            metrics = metrics_by_run[index]
            run_diagnostics = {key: values[index] for key, values in diagnostics.items()}
            writer.rows.append(counters | {"seconds": writer.seconds} | metrics | run_diagnostics)
            if not (is_state_finite[index] and all(map(math.isfinite, metrics.values()))):
                writer.record_divergence(self._facts)
        return {key: metrics[key] for key in ("val_auc", self._trial.headline) if key in metrics}

    def _save_checkpoint(self, index: int) -> None:
        state = run_axis.select_run_state(self._state, index)
        self._writers[index].save_checkpoint(state, self._trial.state_dict(index))
