"""Helpers that run jobs and commands, and read their outputs."""

import csv
import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import pytest
import torch

from nstorm.cli import train
from nstorm.cli.compose import build_trial, compose_job
from nstorm.runs.execute import execute_job
from nstorm.runs.loop import TrainingLoop

ROOT = Path(__file__).resolve().parent.parent
DEVICE = os.environ.get("NSTORM_TEST_DEVICE", "cpu")
SINGLE_LOOP = ["scgd", "scgda", "pdsca", "nstorm", "ada_nstorm"]
TINY_AUC = "task.batch_size=16 task.positives=4 trainer.precision=fp32 trainer.evaluations=2"


def make_job(overrides=""):
    base = ["wandb.mode=disabled", "seeds=[0]", f"trainer.device={DEVICE}"]
    return compose_job(*base, *overrides.split())


def run_training(overrides):
    return execute_job(make_job(overrides))


@contextmanager
def raise_after_step(step, error):
    """Make the first training loop that has taken ``step`` steps raise ``error``."""
    errors = [error]
    take_step = TrainingLoop._take_step

    def take_step_or_raise(loop):
        if loop._state.t == step and errors:
            raise errors.pop()
        return take_step(loop)

    with mock.patch.object(TrainingLoop, "_take_step", take_step_or_raise):
        yield


def run_until_interrupted(overrides, step):
    """Leave a run with a checkpoint at ``step``."""
    with raise_after_step(step, KeyboardInterrupt()), pytest.raises(KeyboardInterrupt):
        run_training(f"{overrides} trainer.checkpoint_seconds=0")


def run_steps(overrides, steps):
    """Return a trial on the CPU, and its state after ``steps`` steps."""
    job = make_job(f"trainer.device=cpu {overrides}")
    trial = build_trial(job)
    state = job.method.start(trial)
    for _ in range(steps):
        state = job.method.step(trial, state, steps)
        trial.observe(state)
    return trial, state


def build_command_line(name, *arguments):
    return [sys.executable, str(ROOT / "scripts" / f"{name}.py"), *" ".join(arguments).split()]


def run_command(name, *arguments, succeeds=True, **options):
    process = subprocess.run(
        build_command_line(name, *arguments), capture_output=True, text=True, timeout=240, **options
    )
    assert (process.returncode == 0) == succeeds, process.stdout + process.stderr
    return process


def run_main(arguments):
    """Run ``nstorm-train`` in this process. ``arguments`` is a list, or is split at spaces."""
    arguments = arguments.split() if isinstance(arguments, str) else arguments
    has_mode = any(argument.startswith("wandb.mode=") for argument in arguments)
    defaults = [] if has_mode else ["wandb.mode=disabled"]
    with mock.patch.object(sys, "argv", ["nstorm-train", *arguments, *defaults]):
        train.main()


def read_results(output_dir="outputs"):
    paths = sorted(Path(output_dir).glob("[!.]*/*/result.json"))
    return [json.loads(path.read_text()) for path in paths]


def read_csv(path):
    with Path(path).open(newline="", encoding="utf-8") as stream:
        return list(csv.DictReader(stream))


def read_metrics_without_seconds(output_dir):
    """Return each run's metric rows by directory name, with ``seconds`` set to None."""
    return {
        path.parent.name: [row | {"seconds": None} for row in read_csv(path)]
        for path in Path(output_dir).glob("*/*/metrics.csv")
    }


def assert_close(actual, expected, tolerance=1e-10):
    expected = torch.as_tensor(expected, dtype=actual.dtype)
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance)
