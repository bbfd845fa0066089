"""Which stored runs are reused, resumed, rebuilt or replaced."""

import json
import shutil
from pathlib import Path

import pytest
from support import TINY_AUC, make_job, raise_after_step, run_training, run_until_interrupted

from nstorm import InputError
from nstorm.runs.execute import execute_job
from nstorm.runs.job import Job

TOY = "task=toy trainer.steps=20"


def count_replaced_results():
    return len(list(Path("outputs/.replaced").glob("*/result.json")))


def truncate_file(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def test_finished_run_is_reused_unless_forced_or_of_other_code(monkeypatch):
    assert not run_training(TOY)[0].reused
    assert [run.reused for run in run_training(f"{TOY} seeds=[0,1]")] == [True, False]
    for _ in range(2):
        assert not run_training(f"{TOY} force=true")[0].reused
    monkeypatch.setattr(Job, "code", "task=2")
    assert run_training(f"{TOY} other_code=keep")[0].reused
    assert not run_training(TOY)[0].reused
    assert count_replaced_results() == 3


def test_run_resumed_with_other_code_keeps_its_code_version(monkeypatch):
    run_until_interrupted(TOY, step=5)
    monkeypatch.setattr(Job, "code", "task=99")
    assert run_training(f"{TOY} other_code=keep")[0].result["code"] != "task=99"


def test_interrupted_forced_run_resumes():
    run_training(TOY)
    run_until_interrupted(f"{TOY} force=true", step=5)
    (run,) = run_training(f"{TOY} force=true")
    assert "from step 5 of 20" in (run.path / "train.log").read_text()
    assert count_replaced_results() == 1


def test_force_restarts_interrupted_run_that_was_not_forced():
    run_until_interrupted(TOY, step=5)
    (run,) = run_training(f"{TOY} force=true")
    assert "from step 5" not in (run.path / "train.log").read_text()


def test_requeued_forced_job_keeps_its_finished_runs(monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "17")
    job = make_job(f"{TOY} force=true")
    assert [execute_job(job)[0].reused for _ in range(2)] == [False, True]
    assert not run_training(f"{TOY} force=true")[0].reused
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    assert run_training(f"{TOY} force=true")[0].reused


def test_forced_run_that_cannot_start_keeps_old_result(monkeypatch):
    run_training(TOY)
    monkeypatch.setattr(Job, "build_trial", lambda *_: 1 / 0)
    assert run_training(f"{TOY} force=true")[0].status == "failed"
    (archived,) = Path("outputs/.replaced").glob("*/result.json")
    assert json.loads(archived.read_text())["status"] == "finished"


def test_corrupt_outputs_are_rebuilt_without_training():
    overrides = f"{TINY_AUC} method=ce trainer.steps=2"
    (expected,) = run_training(overrides)
    assert {"model.pt", "metrics.csv", "bootstrap.csv"} <= set(expected.result["checksums"])
    for name in expected.result["checksums"]:
        expected_bytes = (expected.path / name).read_bytes()
        truncate_file(expected.path / name)
        with raise_after_step(0, AssertionError("trained again")):
            (rebuilt,) = run_training(overrides)
        assert not rebuilt.reused
        assert rebuilt.result["metrics"] == expected.result["metrics"]
        assert rebuilt.result["train_seconds"] == expected.result["train_seconds"]
        if name != "model.pt":  # Equal tensors need not serialise to equal bytes.
            assert (expected.path / name).read_bytes() == expected_bytes
        assert (expected.path / name).stat().st_size > 0.99 * len(expected_bytes)


def test_corrupt_output_without_checkpoint_is_retrained():
    (expected,) = run_training(TOY)
    (expected.path / "checkpoint.pt").unlink()
    assert run_training(TOY)[0].reused
    (expected.path / "solution.csv").unlink()
    assert run_training(f"{TOY} action=status")[0].status == "corrupt"
    assert run_training(TOY)[0].result["metrics"] == expected.result["metrics"]
    assert (expected.path / "solution.csv").exists()
    assert count_replaced_results() == 1


@pytest.mark.parametrize("result_text", ["{", "[]", '{"format_version": 2, "status": "finished"}'])
def test_corrupt_result_and_checkpoint_are_retrained(result_text):
    (expected,) = run_training(TOY)
    (expected.path / "result.json").write_text(result_text)
    truncate_file(expected.path / "checkpoint.pt")
    assert run_training(TOY)[0].result["metrics"] == expected.result["metrics"]


def test_copied_run_is_reused():
    run_training(TOY)
    shutil.copytree("outputs", "copy")
    assert run_training(f"{TOY} output_dir=copy")[0].reused


def test_newer_format_is_refused():
    (run,) = run_training(TOY)
    (run.path / "result.json").write_text('{"format_version": 99}')
    with pytest.raises(InputError, match="newer nstorm"):
        run_training(TOY)
