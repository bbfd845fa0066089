"""Build a job from overrides inside a Python program, such as a benchmark or a test."""

import torch
from hydra import compose, initialize_config_dir

from nstorm.cli.arguments import quote_overrides
from nstorm.cli.common import resolve_config
from nstorm.config.presets import CONFIG_DIRECTORY
from nstorm.runs.job import Job
from nstorm.tasks.base import Trial


def compose_job(*overrides: str) -> Job:
    """Return the job that ``nstorm-train`` would run with ``overrides``.

    Raises:
        InputError: If a setting is invalid.
    """
    with initialize_config_dir(str(CONFIG_DIRECTORY), version_base="1.3"):
        return Job.parse(resolve_config(compose("config", quote_overrides(overrides))))


def build_trial(job: Job, device: torch.device | None = None) -> Trial:
    """Load the data and build the job's problem, by default on the job's device."""
    data = job.dataset.load(job.options.data_dir)
    return job.build_trial(job.options.seeds, data, device or job.resolve_device())
