import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from report_support import create_options, load_groups, write_auc_run, write_gap_run
from support import ROOT, TINY_AUC, read_csv, run_command, run_training

from nstorm import InputError
from nstorm.report.build import build_report
from nstorm.report.groups import pool_runs
from nstorm.report.loading import load_runs
from nstorm.report.paper_figures import build_paper_figures
from nstorm.report.plotting import draw_figure


def write_report(**options):
    return build_report(Path("outputs"), Path("report"), create_options(**options))


def test_only_seeds_are_pooled_and_corrupt_runs_are_listed():
    first = write_auc_run("nstorm")
    second = write_auc_run("nstorm", 1) / "result.json"
    # Format 1 hashed the source text, which must not split the seeds of built-in components.
    second.write_text(second.read_text().replace("0123456789", "9876543210"))
    write_auc_run("nstorm", 2, dataset_checksum="other")
    shutil.copytree(first, "outputs/a_copy")
    running, corrupt, truncated, empty = (write_auc_run("nstorm", seed) for seed in range(3, 7))
    (running / "result.json").unlink()
    (corrupt / "result.json").write_text("{")
    (truncated / "metrics.csv").write_text("step,test_auc\n1")
    (empty / "result.json").write_text('{"format_version": 1}')
    assert sorted(len(group.runs) for group in load_groups()) == [1, 2]
    _, skipped = load_runs(Path("outputs"))
    expected_names = {path.name for path in (running, corrupt, truncated, empty)}
    assert {message.split(":")[0] for message in skipped} == expected_names


def test_reference_directory_is_read_only_if_named():
    directory = write_auc_run("nstorm")
    Path("outputs/reference").mkdir()
    directory.rename("outputs/reference/run")
    assert not load_groups()
    assert len(load_runs(Path("outputs/reference"))[0]) == 1


def test_report_replaces_previous_files_and_keeps_others():
    first = write_auc_run("<script>$\\x", data="données-0.01")
    assert "<script>" not in write_report().page.read_text()
    assert Path("report/auc_données-0.01_100_epochs_curves.png").exists()
    Path("report/notes.md").write_text("mine")
    shutil.rmtree(first)
    write_gap_run("nstorm")
    write_report()
    assert not list(Path("report").glob("auc_*"))
    assert Path("report/pl_1000_steps.tex").exists()
    assert Path("report/notes.md").read_text() == "mine"


def test_report_rejects_invalid_input_before_writing():
    with pytest.raises(InputError, match="no finished run"):
        write_report()
    write_gap_run("nstorm")
    with pytest.raises(InputError, match="baseline=typo"):
        write_report(baseline="typo")
    Path("report").mkdir()
    Path("report/index.html").write_text("mine")
    with pytest.raises(InputError, match="not an nstorm report"):
        write_report()
    assert [path.read_text() for path in Path("report").iterdir()] == ["mine"]


def test_report_of_diverged_runs_only():
    write_auc_run("nstorm", status="diverged")
    write_auc_run("ce", status="diverged", label="fast")
    assert "1 diverged" in write_report().page.read_text()


def test_reference_runs_fill_the_paper_figures():
    groups = pool_runs(load_runs(ROOT / "outputs" / "reference")[0])
    pairs = build_paper_figures(groups, groups[0].names)
    assert [figure.name[:5] for figure, _ in pairs[:14]] == [f"fig{n:02}" for n in range(1, 15)]
    for figure, experiment in pairs:
        if experiment != "ablations":
            assert figure.panels, figure.name
            assert any(axes.lines for axes in draw_figure(figure).axes)


def test_command_reports_trained_runs():
    run_training(f"{TINY_AUC} trainer.epochs=0.1")
    run_training("label=pl task=pl method=nstorm trainer.steps=10 seeds=[0,1]")
    run_command("report", "wandb.mode=offline +names.nstorm=Ours table.rows=[task]")
    directory = Path("outputs/report")
    page = (directory / "index.html").read_text()
    assert "Ours" in {row["method"] for row in read_csv(directory / "summary.csv")}
    assert "Figure 3: Ours for each m: not run" in page
    (curves,) = directory.glob("auc_digits*_curves.csv")
    # The run was evaluated once, so it has no test AUC curve.
    assert {row["y_name"] for row in read_csv(curves)} == {"Recall", "Precision"}
    images = list(directory.glob("*.png"))
    assert directory / "pl_rate.png" in images
    assert page.count('src="data:image/png') == len(images)
    for image in images:
        assert b"/Type3" not in image.with_suffix(".pdf").read_bytes()
    logged_images = list(directory.glob("wandb/offline-run-*/files/media/images/*/*.png"))
    assert len(logged_images) == len(images)


def test_report_does_not_import_torch():
    code = "import sys, nstorm.cli.report; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
