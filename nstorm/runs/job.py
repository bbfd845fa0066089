"""A job is one validated configuration for several seeds. A run is one of those seeds."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import torch
from pydantic import Field, ValidationInfo, field_validator

from nstorm.config.settings import (
    Device,
    NonNegative,
    NonNegativeInt,
    Positive,
    PositiveInt,
    Settings,
    UserPath,
)
from nstorm.data.base import Data, Dataset
from nstorm.errors import InputError
from nstorm.hardware import Precision, choose_device
from nstorm.methods import Method
from nstorm.models.base import Model
from nstorm.runs.identity import compute_code_version, compute_digest
from nstorm.runs.origin import JobOrigin
from nstorm.storage.run_directory import RunDirectory
from nstorm.tasks.base import Context, Task, Trial
from nstorm.tracking.client import WandbSettings


class TrainerSettings(Settings):
    """The ``trainer`` section of the config. ``conf/config.yaml`` describes each key."""

    epochs: Positive | None
    steps: PositiveInt | None
    evaluations: PositiveInt
    device: Device
    precision: Precision
    compile: bool
    replay: bool
    threads: PositiveInt | None
    checkpoint_seconds: NonNegative


class JobOptions(Settings):
    """The config keys outside the method, task, dataset and model."""

    action: Literal["train", "status", "fetch"]
    seeds: Annotated[tuple[NonNegativeInt, ...], Field(min_length=1)]
    data_dir: UserPath
    output_dir: UserPath
    label: Annotated[str, Field(pattern=r"^[\w-]+$")] | None
    force: bool
    other_code: Literal["rerun", "keep"]
    trainer: TrainerSettings
    wandb: WandbSettings

    @field_validator("seeds", mode="before")
    @classmethod
    def _wrap_single_seed(cls, seeds: Any) -> Any:
        return [seeds] if isinstance(seeds, int) else seeds

    @field_validator("seeds")
    @classmethod
    def _check_seeds_are_distinct(cls, seeds: tuple[int, ...]) -> tuple[int, ...]:
        if len(set(seeds)) < len(seeds):
            raise ValueError(f"seeds={list(seeds)} contains a seed twice")
        return seeds

    @field_validator("data_dir", "output_dir")
    @classmethod
    def _check_is_directory(cls, path: Path, info: ValidationInfo) -> Path:
        if path.exists() and not path.is_dir():
            raise ValueError(f"{info.field_name}={path} is a file, but must be a directory")
        return path


@dataclass(frozen=True)
class Job:
    """A validated config.

    Attributes:
        config: The resolved config that the other attributes were parsed from.
        model: None unless the task trains one.
        origin: The command that the job is part of.
    """

    config: Mapping[str, Any]
    options: JobOptions
    method: Method
    task: Task
    dataset: Dataset
    model: Model | None
    origin: JobOrigin = field(default_factory=JobOrigin)

    @classmethod
    def parse(cls, config: Mapping[str, Any], origin: JobOrigin | None = None) -> Self:
        """Validate the resolved ``config``. By default, the job is a command of its own.

        Raises:
            InputError: If a setting is invalid, or the components do not fit together.
        """
        values = dict(config)
        method = Method.parse(values.pop("method"), "method")
        task = Task.parse(values.pop("task"), "task")
        dataset = Dataset.parse(values.pop("dataset"), "dataset")
        model_values = values.pop("model")
        options = JobOptions.parse(values)
        if dataset.kind != task.data_kind:
            raise InputError(
                f"task={task.name} cannot use dataset={dataset.name}: the kind of data that it "
                f"reads is {task.data_kind}, not {dataset.kind}"
            )
        method.check(task.traits)
        if not (options.trainer.steps or (task.trains_model and options.trainer.epochs)):
            raise InputError(f"task={task.name} needs trainer.steps")
        model = Model.parse(model_values, "model") if task.trains_model else None
        return cls(config, options, method, task, dataset, model, origin or JobOrigin())

    @property
    def title(self) -> str:
        """The task, the dataset if there is one, and the method, separated by spaces."""
        dataset = "" if self.dataset.kind == "none" else f" {self.dataset.label}"
        return f"{self.task.name}{dataset} {self.method.name}"

    @property
    def components(self) -> dict[str, Settings]:
        """The method, task, dataset and, if the task trains one, model, by config group."""
        groups = ("method", "task", "dataset", "model")
        return {group: getattr(self, group) for group in groups if getattr(self, group)}

    @property
    def code(self) -> str:
        """The version of the components' code."""
        return compute_code_version(self.components)

    def resolve_device(self) -> torch.device:
        """Return the device to train on. ``auto`` means the CPU for a task without a model."""
        name = self.options.trainer.device
        return choose_device("cpu" if name == "auto" and not self.task.trains_model else name)

    def uses_cuda_graphs(self, device: torch.device) -> bool:
        """Return whether passes on ``device`` are captured as CUDA graphs."""
        is_supported = device.type == "cuda" and self.model is not None and self.model.replayable()
        return is_supported and self.options.trainer.replay

    def create_context(self, seeds: Sequence[int], data: Data, device: torch.device) -> Context:
        """Return what the task needs to build a trial of ``seeds``."""
        trainer = self.options.trainer
        return Context(
            seeds,
            data,
            self.model,
            device,
            trainer.precision,
            trainer.compile,
            self.uses_cuda_graphs(device),
        )

    def build_trial(self, seeds: Sequence[int], data: Data, device: torch.device) -> Trial:
        """Build one trial with ``seeds`` on its run axis."""
        return self.task.build(self.create_context(seeds, data, device))

    def create_runs(self, data: Data) -> "list[Run]":
        """Return one run for each seed, on the loaded ``data``. Nothing is written."""
        settings = self._flatten_settings(data)
        dataset = "" if self.dataset.kind == "none" else f"{self.dataset.label}_"
        prefix = _sanitise_file_name(dataset + self.method.name)
        parent = self.options.output_dir / _sanitise_file_name(self.task.name)
        runs = []
        for seed in self.options.seeds:
            name = f"{prefix}_seed{seed}_{compute_digest([settings, seed])}"
            runs.append(Run(self, data, seed, settings, RunDirectory(parent / name)))
        return runs

    def _flatten_settings(self, data: Data) -> dict[str, Any]:
        trainer = self.options.trainer
        settings: dict[str, Any] = {"dataset.checksum": data.checksum}
        if trainer.steps:
            settings["trainer.steps"] = trainer.steps
        else:
            settings["trainer.epochs"] = trainer.epochs
        settings["trainer.evaluations"] = trainer.evaluations
        for group, component in self.components.items():
            values = component.model_dump(mode="json", exclude=getattr(component, "unhashed", None))
            settings |= {f"{group}.{key}": value for key, value in values.items()}
        if self.model:
            settings["model.checksum"] = self.model.checksum()
            settings["trainer.precision"] = trainer.precision
        return settings


@dataclass(frozen=True)
class Run:
    """One seed of a job.

    Attributes:
        settings: Everything but the seed that affects the result, as ``group.key`` entries.
        directory: Its name ends in a hash of ``settings`` and ``seed``.
    """

    job: Job
    data: Data
    seed: int
    settings: dict[str, Any]
    directory: RunDirectory


def _sanitise_file_name(name: str) -> str:
    return re.sub(r"[^\w.-]+", "-", name).lstrip(".")[:80]
