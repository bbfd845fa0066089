"""Run a sweep: compose all of its jobs, dispatch them, and print the summary."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.types import HydraContext
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from nstorm.cli.dispatch import Dispatcher, SweepJob, execute_in_process
from nstorm.cli.grids import expand_grids, is_search_space, name_jobs
from nstorm.cli.ignored_settings import check_swept_settings
from nstorm.cli.outcome import report_outcomes
from nstorm.config.settings import PositiveInt, Settings
from nstorm.errors import InputError

if TYPE_CHECKING:
    from nstorm.cli.search import SearchSpace


class SweepSettings(Settings):
    """The ``hydra.sweeper`` section. ``conf/hydra/sweeper/grids.yaml`` describes each key."""

    params: dict[str, Any] | None
    grids: list[dict[str, Any]]
    split_seeds: bool | None
    trials: PositiveInt | None
    trials_per_batch: PositiveInt


def run_sweep(
    settings: SweepSettings,
    config: DictConfig,
    hydra_context: HydraContext,
    arguments: Sequence[str],
) -> None:
    """Run the jobs that ``settings`` and the command line's ``arguments`` define.

    Raises:
        InputError: If the sweep cannot start.
        SystemExit: If a job failed, after all others have run.
    """
    loader = hydra_context.config_loader
    parser = OverridesParser.create(config_loader=loader)
    grids = [(settings.params or {}) | grid for grid in settings.grids or [{}]]
    job_overrides = expand_grids(parser, grids, arguments, is_search=bool(settings.trials))
    jobs = []
    spaces = []
    for name, overrides in zip(name_jobs(job_overrides), job_overrides, strict=True):
        if settings.trials:
            space, overrides = _extract_search_space(parser, config, overrides)
            spaces.append(space)
        jobs.append(SweepJob(name, loader.load_sweep_config(config, list(overrides))))
    first_config = jobs[0].config
    if settings.trials and first_config.action != "train":
        raise InputError(f"hydra.sweeper.trials needs action=train, not {first_config.action}")
    for job, space in zip(jobs, spaces, strict=False):
        space.check_settings(job)
    check_swept_settings(jobs)
    if first_config.action == "status":
        outcomes = [execute_in_process(job) for job in jobs]
    else:
        directory = _resolve_sweep_directory(first_config)
        dispatcher = Dispatcher(config, hydra_context, directory, split_seeds=settings.split_seeds)
        with closing(dispatcher):
            if settings.trials:
                outcomes = []
                for job, space in zip(jobs, spaces, strict=True):
                    outcomes += space.search(
                        job,
                        dispatcher.run_jobs,
                        trial_count=settings.trials,
                        batch_size=settings.trials_per_batch,
                    )
            else:
                outcomes = dispatcher.run_jobs(jobs)
    if message := report_outcomes(first_config, outcomes):
        raise SystemExit(message)


def _extract_search_space(
    parser: OverridesParser, config: DictConfig, overrides: Sequence[str]
) -> tuple["SearchSpace", tuple[str, ...]]:
    """Return the search space in ``overrides``, and ``overrides`` with a placeholder for it.

    The placeholders make Hydra reject a misspelt key when it composes the job.
    """
    from nstorm.cli.search import SearchSpace  # Only a search imports Optuna.

    searched = []
    fixed = []
    for override in parser.parse_overrides(list(overrides)):
        key = override.get_key_element()
        if not is_search_space(override):
            fixed.append(str(override.input_line))
        elif key in config.hydra.runtime.choices:
            raise InputError(
                f"{key} is a config group, which cannot be searched; "
                f"write {key}=a,b to run one search for each option"
            )
        else:
            searched.append(override)
            fixed.append(f"{key}=null")
    return SearchSpace.parse(searched), tuple(fixed)


def _resolve_sweep_directory(config: DictConfig) -> Path:
    try:
        return Path(config.hydra.sweep.dir)
    except OmegaConfBaseException as error:
        raise InputError(f"output_dir: {str(error).splitlines()[0]}") from None
