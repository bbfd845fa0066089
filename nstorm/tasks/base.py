"""The interface between tasks and the training loop."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch

from nstorm.config.settings import Settings
from nstorm.hardware import Precision
from nstorm.models.base import Model
from nstorm.problem import Problem, State, Traits

Row = dict[str, float]
"""One run's metrics by name."""


@dataclass(frozen=True)
class Context:
    """The inputs of ``Task.build`` other than the task's own settings.

    Attributes:
        seeds: The seed of each run on the trial's run axis.
        data: The result of ``Dataset.load``.
        model: The model's settings, or None unless the task sets ``trains_model``.
        device: The device of the trial's tensors.
        precision: ``trainer.precision``.
        compiled: Whether to use ``torch.compile``.
        replayed: Whether to use CUDA graphs.
    """

    seeds: Sequence[int]
    data: Any
    model: Model | None
    device: torch.device
    precision: Precision = "fp32"
    compiled: bool = False
    replayed: bool = False


class Trial(Problem):
    """A problem for some seeds, with its metrics. An argument ``run`` indexes the run axis.

    Attributes:
        epoch_size: The number of samples in an epoch, or 0 if the task has no epochs.
    """

    epoch_size: int = 0

    @property
    @abstractmethod
    def headline(self) -> str:
        """The name of the metric in the progress bar and the summary."""

    @abstractmethod
    def evaluation_steps(self, steps: int, samples_per_step: int, most: int) -> set[int]:
        """Return the steps after which to call ``evaluate``, always including the last.

        Args:
            steps: The length of the run.
            samples_per_step: The method's ``samples_per_step``.
            most: The approximate upper limit on the number of evaluations.
        """

    @abstractmethod
    def evaluate(self, state: State) -> list[Row]:
        """Return each run's metrics. A value that is not finite ends that run as diverged."""

    @abstractmethod
    def conclude(self, state: State, run: int, rows: list[Row]) -> tuple[Row, dict[str, Any]]:
        """Return a finished run's metrics and its output files.

        Args:
            state: The final state.
            run: The index of the run.
            rows: That run's rows of ``metrics.csv``.

        Returns:
            The metrics for ``result.json``, and a mapping from file names to text or to an object
            for ``torch.save``.
        """

    def observe(self, state: State) -> None:
        """Receive the state after every step, for metrics that depend on the whole trajectory."""

    def facts(self) -> dict[str, Any]:
        """Return the entries of ``result.json`` that describe the problem, such as its optimum."""
        return {}

    def state_dict(self, run: int) -> dict[str, Any]:
        """Return what one run's checkpoint must hold in addition to the method's state."""
        return {}

    def load_state_dicts(self, saved: list[dict[str, Any]]) -> None:
        """Restore the trial from ``saved``, which has one ``state_dict`` for each run."""


class Task(Settings):
    """The settings of a problem, and the factory of its trials.

    Attributes:
        name: The name in run directories and reports.
        data_kind: The ``Dataset.kind`` that the task reads.
        trains_model: Whether the task uses the ``model`` config group.
        seeds_together: Whether one trial can carry all seeds of a job on its run axis.
        inference_mode: Whether steps run under ``torch.inference_mode``, which is faster but
            requires oracles that do not use autograd.
    """

    name: str

    data_kind: ClassVar[str] = "none"
    trains_model: ClassVar[bool] = False
    seeds_together: ClassVar[bool] = False
    inference_mode: ClassVar[bool] = False

    @property
    @abstractmethod
    def traits(self) -> Traits:
        """The traits of the trials that ``build`` returns."""

    def get_max_run_count(self, context: Context) -> int:
        """Return how many of ``context.seeds`` one trial may carry on its run axis."""
        return len(context.seeds) if self.seeds_together else 1

    @abstractmethod
    def build(self, context: Context) -> Trial:
        """Return a trial with one run for each of ``context.seeds``.

        Raises:
            InputError: The settings do not fit the data.
        """
