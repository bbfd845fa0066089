"""Training a job: its files, resuming, failures and locks."""

import errno
import json
import os
from pathlib import Path

import pytest
import torch
import yaml
from filelock import FileLock
from support import (
    DEVICE,
    TINY_AUC,
    raise_after_step,
    read_metrics_without_seconds,
    run_training,
    run_until_interrupted,
)

from nstorm.runs.scheduler import acquire_device_slot
from nstorm.runs.summary import format_job_summary, format_status_counts
from nstorm.tasks.toy import ToyTrial

TOY = "task=toy trainer.steps=20"


def test_run_directory_has_documented_files():
    (run,) = run_training(f"{TINY_AUC} method=ada_nstorm trainer.steps=3")
    result = json.loads((run.path / "result.json").read_text())
    expected = {"format_version": 2, "status": "finished", "steps": 3, "samples": 96, "passes": 10}
    assert {key: result[key] for key in expected} == expected
    assert {"val_auc", "test_auc", "best_test_auc", "last_test_auc"} <= set(result["metrics"])
    config = yaml.safe_load((run.path / "config.yaml").read_text())
    assert config["method"]["name"] == "ada_nstorm"
    assert {"train.log", "checkpoint.pt", "model.pt"} <= {path.name for path in run.path.iterdir()}
    assert not set(run.path.name) & set("=,[]() ")
    interval = "(95% interval {test_auc_low:.3f} to {test_auc_high:.3f})".format(
        **result["metrics"]
    )
    assert interval in format_job_summary([run])


def test_trial_that_evaluates_only_at_step_0_takes_no_steps(monkeypatch):
    monkeypatch.setattr(ToyTrial, "evaluation_steps", lambda *_: {0})
    (run,) = run_training(TOY)
    assert (run.status, run.result["steps"]) == ("finished", 0)
    assert torch.load(run.path / "checkpoint.pt")["state"]["t"] == 0


def test_directory_name_depends_only_on_settings_that_affect_result():
    def get_name(overrides):
        runs = run_training(f"task=portfolio dataset=synthetic action=status {overrides}")
        return runs[-1].path.name

    default_name = get_name("")
    unhashed = "seeds=[3,0] output_dir=b data_dir=c wandb.project=p task.risk=1 trainer.epochs=3"
    assert get_name(unhashed) == default_name
    hashed = ["seeds=[1]", "task.risk=2", "dataset.seed=1", "method.m=7", "trainer.steps=5"]
    assert len({default_name, *map(get_name, hashed)}) == len(hashed) + 1


@pytest.mark.parametrize(
    "overrides",
    [
        f"{TINY_AUC} dataset.imratio=0.4 task.batch_size=128 trainer.evaluations=9",
        f"{TINY_AUC} method=ce",
        "task=pl seeds=[0,1] method.generator=amsgrad",
        "task=mean_variance method=sc_scsg method.epoch_steps=3 method.random_snapshot=true",
    ],
)
def test_resumed_run_equals_uninterrupted_run(overrides):
    overrides += " trainer.steps=9"
    expected = run_training(f"{overrides} output_dir=expected")[0]
    run_until_interrupted(overrides, step=5)
    assert run_training(f"{overrides} action=status")[0].status == "interrupted"
    resumed = run_training(overrides)[0]
    assert "from step 5 of 9" in (resumed.path / "train.log").read_text()
    tolerance = 0 if DEVICE == "cpu" else 0.05
    points = [torch.load(run.path / "checkpoint.pt")["state"]["x"] for run in (expected, resumed)]
    torch.testing.assert_close(*points, rtol=tolerance, atol=tolerance)
    if DEVICE == "cpu":
        assert read_metrics_without_seconds("outputs") == read_metrics_without_seconds("expected")
        assert resumed.result["metrics"] == expected.result["metrics"]


def test_failed_run_logs_traceback_and_is_retried_alone():
    overrides = f"{TINY_AUC} method=ce trainer.steps=3 seeds=[0,1] trainer.device=cpu"
    with raise_after_step(1, RuntimeError("injected")):
        failed, finished = run_training(overrides)
    assert (failed.status, failed.result["error"]) == ("failed", "RuntimeError: injected")
    assert finished.status == "finished"
    assert "Traceback" in (failed.path / "train.log").read_text()
    assert run_training(f"{overrides} action=status")[0].status == "failed"
    retried = run_training(overrides)
    assert [run.status for run in retried] == ["finished", "finished"]
    assert [run.reused for run in retried] == [False, True]


def test_diverged_run_is_reused():
    overrides = f"{TINY_AUC} trainer.steps=6 task.inner_lr=1e30"
    (run,) = run_training(overrides)
    assert run.status == "diverged"
    assert not (run.path / "model.pt").exists()
    assert run_training(overrides)[0].reused


def test_diverged_seed_does_not_stop_other_seeds(monkeypatch):
    def corrupt_first_seed(_, state):
        if state.t == 5:
            state.x[0].fill_(torch.nan)

    monkeypatch.setattr(ToyTrial, "observe", corrupt_first_seed)
    first, second = run_training(f"{TOY} seeds=[0,1]")
    assert (first.status, first.result["steps"]) == ("diverged", 5)
    assert (second.status, second.result["steps"]) == ("finished", 20)


def test_full_disk_stops_job_and_keeps_checkpoint(monkeypatch):
    run_until_interrupted(TOY, step=5)
    (checkpoint,) = Path("outputs").glob("*/*/checkpoint.pt")
    expected_bytes = checkpoint.read_bytes()

    def fail_on_checkpoint(_):
        if any(checkpoint.parent.glob(".checkpoint.pt.*")):
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="disk is full"):
        patch.setattr(os, "fsync", fail_on_checkpoint)
        run_training(TOY)
    assert checkpoint.read_bytes() == expected_bytes
    assert not any(checkpoint.parent.glob(".*"))
    assert run_training(TOY)[0].status == "finished"


def test_locked_run_is_skipped():
    name = run_training(f"{TOY} action=status")[0].path.name
    with FileLock(Path("outputs/.locks") / name):
        runs = run_training(f"{TOY} seeds=[0,1]")
    assert [run.status for run in runs] == ["running", "finished"]
    assert not runs[0].path.exists()
    expected = "1 done, 1 running, 0 failed, 0 missing; about 0:00:00"
    assert format_status_counts(runs).startswith(expected)
    assert run_training(TOY)[0].status == "finished"


def test_concurrent_jobs_get_different_slots():
    with acquire_device_slot(Path()) as first, acquire_device_slot(Path()) as second:
        assert (first, second) == (0, 1)
    with acquire_device_slot(Path()) as released:
        assert released == 0
