"""Run a sweep's composed jobs on a Hydra launcher, and survive the death of a worker."""

import copy
import logging
import os
import pickle
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from filelock import FileLock
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf

from nstorm.cli.arguments import escape_interpolations
from nstorm.cli.common import resolve_config
from nstorm.cli.outcome import JobOutcome, execute_config
from nstorm.errors import InputError
from nstorm.runs.identity import compute_digest
from nstorm.runs.origin import JobOrigin, create_command_id
from nstorm.storage.files import write_atomic

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class SweepJob:
    """A job whose config was composed when the sweep started.

    Attributes:
        name: The overrides that distinguish the job within its sweep.
        config: The config, with its ``hydra`` node.
    """

    name: str
    config: DictConfig

    @property
    def overrides(self) -> list[str]:
        """The overrides that produce ``config``. They identify the job."""
        return _get_overrides(self.config.hydra)

    def resolve_config(self) -> dict[str, Any]:
        """Make this job Hydra's current one, and return its resolved config without ``hydra``."""
        return resolve_config(_activate_config(self))

    def replace_values(self, values: dict[str, Any], name: str) -> Self:
        """Return a job called ``name``, with ``values`` set at their dotted keys."""
        config = copy.deepcopy(self.config)
        for key, value in values.items():
            OmegaConf.update(config, key, value, merge=False)
        overrides = [text for text in self.overrides if text.partition("=")[0] not in values]
        config.hydra.overrides.task = overrides + format_overrides(values)
        return type(self)(name, config)


def format_overrides(values: dict[str, Any]) -> list[str]:
    """Return one ``key=value`` override for each entry of ``values``."""
    return [f"{key}={'null' if value is None else value}" for key, value in values.items()]


def _get_overrides(hydra_config: Any) -> list[str]:
    overrides = OmegaConf.to_container(hydra_config.overrides.task, resolve=False)
    assert isinstance(overrides, list)
    return overrides


def execute_in_process(job: SweepJob) -> JobOutcome:
    """Execute ``job`` without a launcher. Nothing is written but what the job itself writes."""
    return _try_execute(_activate_config(job), JobOrigin(name=job.name))


def _activate_config(job: SweepJob) -> DictConfig:
    """Make the job's ``hydra`` node the current one, and return the rest of its config."""
    HydraConfig.instance().set_config(OmegaConf.masked_copy(job.config, "hydra"))
    return OmegaConf.masked_copy(job.config, [str(key) for key in job.config if key != "hydra"])


def _try_execute(config: DictConfig, origin: JobOrigin) -> JobOutcome:
    try:
        return execute_config(config, origin)
    except Exception as error:
        prefix = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
        return JobOutcome(origin.name, errors=[f"{prefix}{error}"])


def _execute_stacks(
    jobs: Sequence[SweepJob], command_id: str
) -> Iterator[tuple[SweepJob, JobOutcome]]:
    """Execute the jobs that can share a trial with others, and yield each with its outcome.

    A job that raises is not yielded, so that it is launched alone and reports its own error.
    """
    from nstorm.runs.execute import execute_jobs
    from nstorm.runs.job import Job
    from nstorm.runs.stacking import get_job_stacking_key

    stacks = defaultdict(list)
    for sweep_job in jobs:
        with suppress(Exception):
            job = Job.parse(sweep_job.resolve_config(), JobOrigin(command_id, sweep_job.name))
            if key := get_job_stacking_key(job):
                stacks[key].append((sweep_job, job))
    for stack in stacks.values():
        summaries_by_job = []
        if len(stack) > 1:
            with suppress(Exception):
                summaries_by_job = execute_jobs([job for _, job in stack])
        for (sweep_job, _), summaries in zip(stack, summaries_by_job, strict=False):
            yield sweep_job, JobOutcome(sweep_job.name, summaries)


@dataclass(frozen=True)
class _JobStore:
    """The files through which the sweeper and its workers exchange configs and outcomes.

    A launcher uses this in place of Hydra's config loader, so a YAML file that is edited during
    the sweep changes no job.
    """

    directory: Path
    command_id: str

    def get_path(self, overrides: Sequence[str], suffix: str) -> Path:
        return self.directory / f"{compute_digest(list(overrides))}.{suffix}"

    def write(self, overrides: Sequence[str], suffix: str, content: object) -> None:
        write_atomic(self.get_path(overrides, suffix), pickle.dumps(content))

    def read(self, overrides: Sequence[str], suffix: str) -> Any:
        path = self.get_path(overrides, suffix)
        return pickle.loads(path.read_bytes()) if path.exists() else None

    def load_sweep_config(self, _: DictConfig, overrides: list[str]) -> DictConfig:
        return self.read(overrides, "job").config

    def execute(self, config: DictConfig) -> float | None:
        """Execute a job in a worker, and return the value of its objective."""
        overrides = _get_overrides(HydraConfig.get())
        origin = JobOrigin(self.command_id, self.read(overrides, "job").name)
        self.write(overrides, "started", content=True)
        with FileLock(self.get_path(overrides, "lock")):
            outcome = _try_execute(config, origin)
            self.write(overrides, "outcome", outcome)
        return outcome.objective.value if outcome.objective else None


class Dispatcher:
    """Runs jobs on the launcher that ``config`` selects. Call ``close`` when the sweep ends.

    Args:
        config: The sweep's config.
        hydra_context: Hydra's callbacks and config loader.
        sweep_directory: Where the launcher and the dispatcher keep their files.
        split_seeds: Whether to launch each seed separately. None does so only on SLURM.

    Raises:
        InputError: If ``sweep_directory`` is not writable.
    """

    def __init__(
        self,
        config: DictConfig,
        hydra_context: HydraContext,
        sweep_directory: Path,
        *,
        split_seeds: bool | None,
    ) -> None:
        try:
            sweep_directory.mkdir(parents=True, exist_ok=True)
            directory = Path(tempfile.mkdtemp(prefix="jobs_", dir=sweep_directory)).resolve()
        except OSError as error:
            raise InputError(f"output_dir must be a writable directory: {error}") from None
        self._store = _JobStore(directory, create_command_id())
        self._launch_count = 0
        launcher_class: str = config.hydra.launcher._target_
        self._splits_seeds = (
            launcher_class.endswith("SlurmLauncher") if split_seeds is None else split_seeds
        )
        # Under a parallel launcher, stacking would leave workers idle.
        self._stacks_jobs = launcher_class.endswith("BasicLauncher") and not self._splits_seeds
        self._jobs_outlive_sweeper = "submitit" in launcher_class
        self._has_queued_jobs = False
        config = copy.deepcopy(config)
        config.hydra.sweep.dir = escape_interpolations(os.fspath(sweep_directory))
        self._launcher = Plugins.instance().instantiate_launcher(
            hydra_context=HydraContext(self._store, hydra_context.callbacks),  # type: ignore[arg-type]
            task_function=self._store.execute,
            config=config,
        )

    def run_jobs(self, jobs: Sequence[SweepJob]) -> list[JobOutcome]:
        """Return the outcome of each job. A job that has run before is not launched again."""
        parts_by_job = [self._split_job(job) for job in jobs]
        distinct_parts = {tuple(part.overrides): part for parts in parts_by_job for part in parts}
        pending = self._list_pending(distinct_parts.values())
        if self._stacks_jobs:
            for part, outcome in _execute_stacks(pending, self._store.command_id):
                self._store.write(part.overrides, "outcome", outcome)
            pending = self._list_pending(pending)
        for part in pending:
            self._store.write(part.overrides, "job", part)
        self._launch(pending)
        outcomes = []
        for job, parts in zip(jobs, parts_by_job, strict=True):
            part_outcomes = [self._read_outcome(part) for part in parts]
            summaries = [run for outcome in part_outcomes for run in outcome.summaries]
            errors = dict.fromkeys(error for outcome in part_outcomes for error in outcome.errors)
            outcomes.append(JobOutcome(job.name, summaries, list(errors)))
        return outcomes

    def close(self) -> None:
        """Delete the jobs' files, unless a scheduler may still start or requeue one of them."""
        if not self._has_queued_jobs:
            shutil.rmtree(self._store.directory, ignore_errors=True)

    def _split_job(self, job: SweepJob) -> list[SweepJob]:
        seeds = job.config.seeds
        if not (self._splits_seeds and OmegaConf.is_list(seeds) and seeds):
            return [job]
        return [job.replace_values({"seeds": [seed]}, job.name) for seed in seeds]

    def _has_file(self, job: SweepJob, suffix: str) -> bool:
        return self._store.get_path(job.overrides, suffix).exists()

    def _list_pending(self, jobs: Iterable[SweepJob]) -> list[SweepJob]:
        return [job for job in jobs if not self._has_file(job, "outcome")]

    def _launch(self, jobs: Sequence[SweepJob]) -> None:
        while jobs:
            try:
                return self._call_launcher(jobs)
            except BrokenExecutor:
                if len(jobs) == 1:
                    return None
            # joblib kills all of its workers when one dies. To find the cause, each job that was
            # running resumes alone. The others are then launched together again.
            jobs = self._list_pending(jobs)
            interrupted = [job for job in jobs if self._has_file(job, "started")] or jobs[:1]
            for job in interrupted:
                logger.warning("A worker died; resuming %s on its own", job.name or "the job")
                self._launch([job])
            jobs = [job for job in jobs if not any(job is other for other in interrupted)]
        return None

    def _call_launcher(self, jobs: Sequence[SweepJob]) -> None:
        overrides = [job.overrides for job in jobs]
        first_index = self._launch_count
        self._launch_count += len(jobs)
        if not self._jobs_outlive_sweeper:
            self._launcher.launch(overrides, first_index)
            return

        from submitit.core.utils import UncompletedJobError

        had_queued_jobs = self._has_queued_jobs
        self._has_queued_jobs = True
        try:
            self._launcher.launch(overrides, first_index)
            self._has_queued_jobs = had_queued_jobs
        except UncompletedJobError:
            # submitit stops waiting at the first job that dies, so wait for those that are running.
            for job_overrides in overrides:
                with FileLock(self._store.get_path(job_overrides, "lock")):
                    pass

    def _read_outcome(self, job: SweepJob) -> JobOutcome:
        if outcome := self._store.read(job.overrides, "outcome"):
            return outcome
        if self._has_file(job, "started"):
            cause = "its process was killed, possibly for lack of memory"
        else:
            cause = "the launcher has not started it"
        error = f"no result for seeds={job.config.seeds}: {cause}. The same command resumes it"
        return JobOutcome(job.name, errors=[error])
