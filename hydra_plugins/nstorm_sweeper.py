"""nstorm's sweeper. Hydra searches only this namespace package for plugins.

Every Hydra program imports this file, so it imports nstorm only inside functions.
"""

from typing import Any

from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig, OmegaConf


class GridSweeper(Sweeper):
    """Runs the union of several grids, or a search, and continues after a job fails.

    Args:
        **settings: The fields of ``nstorm.cli.sweep.SweepSettings``.
    """

    def __init__(self, **settings: Any) -> None:
        self._settings = OmegaConf.create(settings)

    def setup(
        self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig
    ) -> None:
        self._config = config
        self._hydra_context = hydra_context

    def sweep(self, arguments: list[str]) -> None:
        from nstorm.cli.common import resolve_config, to_system_exit
        from nstorm.cli.sweep import SweepSettings, run_sweep
        from nstorm.errors import InputError

        try:
            settings = SweepSettings.parse(resolve_config(self._settings), "hydra.sweeper")
            run_sweep(settings, self._config, self._hydra_context, arguments)
        except (InputError, OSError) as error:
            raise to_system_exit(error) from None
