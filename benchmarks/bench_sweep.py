"""Time a sweep of 24 portfolio settings beside one setting and a hand-written JAX scan.

Each figure is the CPU seconds of a whole command, with start-up and compilation. The scan gets
the same days as the sweep, so their results are compared too.
"""

import itertools
import json
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from nstorm.cli.compose import build_trial, compose_job
from nstorm.report.groups import pool_runs
from nstorm.report.loading import load_runs
from nstorm.tasks.portfolio import PortfolioTrial

ROOT = Path(__file__).resolve().parent.parent
OVERRIDES = (
    *("task=portfolio", "dataset=synthetic", "dataset.days=7240", "dataset.assets=25"),
    *("method=nstorm", "method.m=500", "seeds=[0,1,2,3,4]", "trainer.threads=1"),
)
GAMMAS = (0.003, 0.01, 0.02, 0.05, 0.1, 0.2)
C1S = (0.1, 0.2, 0.5, 1.0)


def time_command(*arguments: object) -> tuple[float, str]:
    """Run Python with ``arguments``, and return its CPU seconds and its standard output."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [sys.executable, *map(str, arguments)]
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "OMP_NUM_THREADS": "1"}
    output = subprocess.check_output(command, text=True, env=environment)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, output


def time_sweep(output_directory: Path, gammas: tuple[float, ...], c1s: tuple[float, ...]) -> float:
    """Return the CPU seconds of ``nstorm-train`` for every pair of ``gammas`` and ``c1s``."""
    seconds, _ = time_command(
        *(ROOT / "scripts/train.py", "-m", *OVERRIDES, "wandb.mode=disabled"),
        f"output_dir={output_directory}",
        f"method.gamma={','.join(map(str, gammas))}",
        f"method.c1={','.join(map(str, c1s))}",
    )
    return seconds


def save_problem(path: Path, settings: list[tuple[float, float]]) -> None:
    """Write the inputs of ``jax_scan.py`` for ``settings``, which are pairs of γ and c1."""
    job = compose_job(*OVERRIDES)
    trial = build_trial(job)
    assert isinstance(trial, PortfolioTrial)
    steps = range(1, (job.options.trainer.steps or 0) + 1)
    days = [trial.draws.stratified("days", t, trial.lengths, 1).flatten() for t in steps]
    gammas, c1s = np.array(settings).T
    np.savez(
        path,
        percent=trial.returns.numpy() * trial.scale,
        days=np.stack(days, axis=1),
        gammas=gammas,
        c1s=c1s,
        m=job.method.model_dump()["m"],
        variance_floor=trial.task.variance_floor,
    )


def main() -> None:
    settings = list(itertools.product(GAMMAS, C1S))
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        single_seconds = time_sweep(directory / "single", GAMMAS[:1], C1S[:1])
        sweep_seconds = time_sweep(directory / "sweep", GAMMAS, C1S)
        save_problem(directory / "problem.npz", settings)
        scan_script = ROOT / "benchmarks/jax_scan.py"
        scan_seconds, scan_output = time_command(scan_script, directory / "problem.npz")
        groups = pool_runs(load_runs(directory / "sweep")[0])
    scan_objectives = dict(zip(settings, json.loads(scan_output), strict=True))
    difference = max(
        abs(
            group.get_values("objective").mean()
            - scan_objectives[group.settings["method.gamma"], group.settings["method.c1"]]
        )
        for group in groups
    )
    print(
        f"One setting {single_seconds:.1f} s; {len(settings)} settings {sweep_seconds:.1f} s, "
        f"{sweep_seconds / single_seconds:.1f}x; JAX scan {scan_seconds:.1f} s, so the sweep takes "
        f"{sweep_seconds / scan_seconds:.1f}x its time. Mean objectives differ by {difference:.1g}"
    )


if __name__ == "__main__":
    main()
