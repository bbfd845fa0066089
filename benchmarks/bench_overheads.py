"""Time what a run spends outside its passes: start-up, evaluation and checkpoints.

python benchmarks/bench_overheads.py [overrides, such as dataset=cat_vs_dog data_dir=...]
"""

import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

from nstorm.cli.compose import build_trial, compose_job
from nstorm.runs import run_axis
from nstorm.storage.tensors import save_tensors

STARTUP_SCRIPT = """
import sys, nstorm.cli.compose as c
job = c.compose_job(*sys.argv[1:])
trial = c.build_trial(job)
job.method.step(trial, job.method.start(trial), 2)
"""


def measure_seconds(function: Callable[[], object]) -> float:
    started = perf_counter()
    function()
    return perf_counter() - started


def main() -> None:
    overrides = ["dataset=cifar10", "seeds=[0]", *sys.argv[1:]]
    job = compose_job(*overrides)
    trial = build_trial(job)
    state = job.method.step(trial, job.method.start(trial), 2)
    start = measure_seconds(
        lambda: subprocess.run([sys.executable, "-c", STARTUP_SCRIPT, *overrides], check=True)
    )
    print(f"start-up    {start:7.3f} s to the end of the first step")
    print(f"evaluation  {measure_seconds(lambda: trial.evaluate(state)):7.3f} s")
    with TemporaryDirectory() as directory:
        path = Path(directory, "checkpoint.pt")
        content = {"state": run_axis.select_run_state(state, 0), "trial": trial.state_dict(0)}
        duration = measure_seconds(lambda: save_tensors(path, content))
        print(f"checkpoint  {duration:7.3f} s for {path.stat().st_size / 2**20:.1f} MiB")


if __name__ == "__main__":
    main()
