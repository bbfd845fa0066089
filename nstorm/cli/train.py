"""``nstorm-train``."""

import sys
from collections.abc import Sequence

from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from nstorm.cli.common import launch, to_system_exit
from nstorm.cli.outcome import JobOutcome, execute_config, report_outcomes
from nstorm.config.presets import list_presets
from nstorm.errors import InputError
from nstorm.runs.origin import JobOrigin


def train(config: DictConfig) -> float | None:
    """Execute one job, alone or under one of Hydra's other sweepers, and print its summary.

    Returns:
        The value of the job's objective, if it has one.
    """
    is_single_job = HydraConfig.get().mode == RunMode.RUN
    try:
        outcome = execute_config(config, JobOrigin())
    except (InputError, OSError) as error:
        outcome = JobOutcome("", errors=[str(error)])
    if message := report_outcomes(config, [outcome]):
        # Under a sweeper, SystemExit would stop the other jobs too.
        raise SystemExit(message) if is_single_job else RuntimeError(message)
    return outcome.objective.value if outcome.objective else None


def register_backbones(arguments: Sequence[str]) -> None:
    """Make each torchvision model that ``arguments`` name an option of the ``model`` group."""
    values = [text.removeprefix("model=") for text in arguments if text.startswith("model=")]
    names = {name for value in values for name in value.split(",") if "/" not in name}
    names -= set(list_presets("model"))
    if names:
        from nstorm.models.backbone import get_published_image_size, list_backbone_names

        for name in names & list_backbone_names():
            node = {
                "defaults": ["base/torchvision@_here_", "_self_"],
                "name": name,
                "image_size": get_published_image_size(name),
            }
            ConfigStore.instance().store(group="model", name=name, node=node)


def main() -> None:
    """Run the command with the arguments in ``sys.argv``."""
    try:
        register_backbones(sys.argv[1:])
    except InputError as error:
        raise to_system_exit(error) from None
    launch("config", train)
