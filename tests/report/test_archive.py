import json
import runpy
import shutil
from pathlib import Path

import pandas as pd
import pytest
from support import ROOT, run_training

from nstorm.report.loading import load_runs

REFERENCE = ROOT / "outputs" / "reference"
SCRIPT = runpy.run_path(str(ROOT / "scripts" / "reference.py"))


def run_script(*arguments):
    SCRIPT["main"](["--archive", "archive", *arguments])


def read_archive_bytes():
    return {path: path.read_bytes() for path in Path("archive").glob("*/*")}


def update_result(directory, **fields):
    path = directory / "result.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


def load_content(root):
    runs, skipped = load_runs(Path(root))
    assert not skipped
    return {
        run.stored.name: (
            run.stored.result,
            run.stored.experiments,
            {
                (name, key): repr(column.tolist())  # As text, so that NaN equals NaN.
                for name, table in run.stored.tables.items()
                for key, column in table.items()
            },
        )
        for run in runs
    }


@pytest.fixture(scope="module")
def trained_directory(tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("trained")
    for overrides in ("task=toy label=first seeds=[0,1]", "task=pl label=second"):
        run_training(f"{overrides} trainer.steps=3 output_dir={output_directory}")
    return output_directory


@pytest.fixture
def run_directories(trained_directory):
    shutil.copytree(trained_directory, "outputs")
    return sorted(path.parent for path in Path("outputs/toy").glob("*/result.json"))


def test_add_round_trips_runs_with_different_columns(run_directories):
    path = run_directories[0] / "metrics.csv"
    pd.read_csv(path).assign(extra=1 / 3).to_csv(path, index=False)
    update_result(run_directories[0], checksums={})
    run_script("add", "outputs")
    assert len(load_content("archive")) == 3
    assert load_content("archive") == load_content("outputs")


def test_add_is_idempotent_and_replaces_by_name(run_directories):
    run_script("add", "outputs")
    expected_bytes = read_archive_bytes()
    run_script("add", "outputs")
    assert read_archive_bytes() == expected_bytes
    update_result(run_directories[0], train_seconds=7.0)
    run_script("add", str(run_directories[0]))
    assert load_content("archive") == load_content("outputs")


def test_add_skips_unfinished_runs(run_directories, capsys):
    (run_directories[0] / "result.json").unlink()
    run_script("add", "outputs")
    assert len(load_content("archive")) == 2
    assert run_directories[0].name in capsys.readouterr().err
    with pytest.raises(SystemExit, match="no finished run under missing"):
        run_script("add", "missing")


def test_add_skips_run_with_changed_table(run_directories, capsys):
    path = run_directories[0] / "metrics.csv"
    pd.read_csv(path).assign(gap=0).to_csv(path, index=False)
    run_script("add", "outputs")
    assert run_directories[0].name not in load_content("archive")
    assert "metrics.csv is corrupt" in capsys.readouterr().err


def test_remove_by_pattern_and_experiment(run_directories):
    run_script("add", "outputs")
    run_script("remove", "*seed0*", "--experiment", "first")
    run_script("remove", "*", "--experiment", "second")
    assert list(load_content("archive")) == [run_directories[1].name]
    assert not list(Path("archive/pl").iterdir())
    with pytest.raises(SystemExit, match="no run in archive matches"):
        run_script("remove", "*seed0*")


def test_corrupt_archive_is_not_overwritten(run_directories):
    run_script("add", "outputs")
    Path("archive/pl/metrics.csv.gz").write_bytes(b"corrupt")
    expected_bytes = read_archive_bytes()
    with pytest.raises(SystemExit, match="archive/pl is corrupt"):
        run_script("add", "outputs")
    assert read_archive_bytes() == expected_bytes


def test_reference_tables_load_with_pandas_and_in_the_report():
    index = pd.read_json(REFERENCE / "auc" / "runs.jsonl", lines=True).set_index("run")
    metrics = pd.read_csv(REFERENCE / "auc" / "metrics.csv.gz")
    finished = index[index["status"] == "finished"]
    best_test_auc = metrics.groupby("run")["test_auc"].max()
    assert best_test_auc.to_dict() == pytest.approx(finished["metrics.best_test_auc"].to_dict())
    runs, skipped = load_runs(REFERENCE)
    assert not skipped
    assert set(index.index) < {run.stored.name for run in runs}
    assert sum(path.is_file() for path in REFERENCE.rglob("*")) <= 40
