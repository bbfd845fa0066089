"""Run directories that release 0.1.0 wrote (see ``release_0_1_0/write_runs.py``)."""

import json
import shutil
import tarfile
from pathlib import Path

import pytest
import torch
import yaml
from support import read_csv, run_training

from nstorm.storage.checkpoint import Checkpoint
from nstorm.storage.records import INITIAL_CODE_VERSION, RunResult
from nstorm.storage.run_directory import RunDirectory

FIXTURE_DIRECTORY = Path(__file__).with_name("release_0_1_0")
CASES = ["pl", "mean_variance", "auc_resnet20", "auc_external_model"]


@pytest.fixture(scope="module")
def extracted_runs(tmp_path_factory):
    directory = tmp_path_factory.mktemp("release")
    with tarfile.open(FIXTURE_DIRECTORY / "runs.tar.xz") as archive:
        archive.extractall(directory, filter="data")
    return directory


@pytest.fixture
def overrides(case, extracted_runs, monkeypatch):
    """Copy the case to the working directory, and return the overrides of its stored config."""
    monkeypatch.syspath_prepend(FIXTURE_DIRECTORY)
    shutil.copytree(extracted_runs / case, ".", dirs_exist_ok=True)
    configs = [
        yaml.safe_load(path.read_text()) for path in Path("finished").glob("*/*/config.yaml")
    ]
    config = configs[0]
    seeds = ",".join(sorted(str(config["seeds"][0]) for config in configs))
    overrides = [f"{group}={config[group]['name']}" for group in ("task", "method", "dataset")]
    overrides += [
        f"{group}.{key}={json.dumps(value)}"
        for group in ("task", "method", "dataset", "trainer")
        for key, value in config[group].items()
        if key not in ("_target_", "name")
    ]
    if case == "auc_external_model":
        overrides += [f"model._target_={config['model']['_target_']}", "other_code=keep"]
    return " ".join([*overrides, f"seeds=[{seeds}]", "trainer.device=cpu"])


def read_files(directory):
    return {path: path.read_bytes() for path in Path(directory).glob("*/*/*")}


@pytest.mark.parametrize("case", CASES)
def test_finished_run_is_reused_unchanged(case, overrides):
    expected_files = read_files("finished")
    for run in run_training(f"{overrides} output_dir=finished"):
        assert (run.status, run.reused) == ("finished", True)
        stored = json.loads((run.path / "result.json").read_text())
        code = stored["code"] if case == "auc_external_model" else INITIAL_CODE_VERSION
        assert run.result == stored | {"format_version": 2, "code": code}
        assert RunDirectory(run.path).list_experiments() == {"release"}
    assert read_files("finished") == expected_files


@pytest.mark.parametrize("case", CASES)
def test_interrupted_run_resumes_to_result_of_uninterrupted_run(case, overrides):
    # Kernels for float32 round differently on other CPUs.
    tolerance = 1e-2 if case.startswith("auc") else 1e-9
    for run in run_training(f"{overrides} output_dir=interrupted"):
        assert "from step 3 of" in (run.path / "train.log").read_text()
        finished = RunDirectory(Path("finished", *run.path.parts[1:]))
        expected = finished.read_record(RunResult)
        metrics = {key: run.result["metrics"][key] for key in expected.metrics}
        assert metrics == pytest.approx(expected.metrics, rel=tolerance, abs=tolerance)
        assert (run.result["steps"], run.result["queries"]) == (expected.steps, expected.queries)
        columns = RunDirectory(run.path).read_metrics()
        for key, expected_column in finished.read_metrics().items():
            if key != "seconds":
                assert columns[key] == pytest.approx(expected_column, rel=tolerance, abs=tolerance)
        if finished.checkpoint_path.exists():
            torch.testing.assert_close(
                Checkpoint.load(run.path / "checkpoint.pt").state["x"],
                Checkpoint.load(finished.checkpoint_path).state["x"],
                rtol=0,
                atol=tolerance / 100,
            )


@pytest.mark.parametrize("case", ["auc_external_model"])
def test_run_of_external_class_counts_as_other_code(overrides):
    (run,) = run_training(f"{overrides} output_dir=finished other_code=rerun action=status")
    assert run.status == "missing"


@pytest.mark.parametrize(
    ("case", "name"),
    [
        ("auc_external_model", "model.pt"),
        ("auc_external_model", "bootstrap.csv"),
        ("auc_external_model", "test_scores.csv"),
        ("mean_variance", "metrics.csv"),
    ],
)
def test_truncated_output_is_rebuilt(overrides, name):
    (path,) = Path("finished").glob(f"*/*/{name}")
    lines = path.read_bytes().splitlines(keepends=True)
    path.write_bytes(b"".join(lines[: len(lines) // 2]))
    (run,) = run_training(f"{overrides} output_dir=finished")
    assert (run.status, run.reused) == ("finished", False)
    if path.suffix == ".csv":
        assert len(read_csv(path)) == len(lines) - 1
    else:
        assert torch.load(path)["weights"]
