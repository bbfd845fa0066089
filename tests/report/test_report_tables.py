import shutil
import subprocess
from pathlib import Path

import pytest
from report_support import create_options, get_column, load_groups, write_auc_run, write_gap_run
from scipy import stats

from nstorm import InputError
from nstorm.report.auc_tables import build_auc_tables
from nstorm.report.comparisons import build_comparisons, build_search_tables
from nstorm.report.groups import describe_differences
from nstorm.report.names import FileNamer
from nstorm.report.summary import build_summary_table

MARKUP = r"=<script>$\x_|&[γ"


def build_tables_by_name():
    groups = load_groups()
    return {table.name: table for table in build_auc_tables(groups, groups[0].names, FileNamer())}


def build_comparison(**options):
    ((table, _),) = build_comparisons(load_groups(), create_options(**options), FileNamer())
    return table


def build_summary(names=None, **table_options):
    options = create_options(table_options).table
    return build_summary_table(load_groups(**(names or {})), options, "summary")


def test_table1_selects_on_validation_within_its_experiment_and_protocol():
    for seed, test in enumerate((0.90, 0.92)):
        write_auc_run("nstorm", seed, val=0.9, test=test)
    write_auc_run("nstorm", 2, status="diverged")
    write_auc_run("scgda", val=0.8, test=0.80)
    write_auc_run("scgda", val=0.7, test=0.99, method_gamma=1.0)
    write_auc_run("scgda", 1, val=1, test=1, label="ablations", method_m=5000)
    write_auc_run("pdsca", val=1, test=1, label=None, dataset_val_share=0.5)
    write_auc_run("pdsca", val=1, test=1, trainer_epochs=2)
    tables = build_tables_by_name()
    best = "**0.910 ± 0.014 (2), 1 diverged**"
    expected_row = f"| CIFAR10 | 10% | 0.800 (1) | not run | {best} | not run | not run |"
    assert expected_row in tables["table1"].to_markdown()
    assert len(tables["table1"].rows) == 16
    assert "CIFAR10 checksum-of-cifar10." in tables["table1"].note
    assert r"\textbf{0.910 $\pm$ 0.014 (2), 1 diverged}" in tables["table1"].to_latex()
    expected_cells = "| 0.810 (1) | 0.818 (-0.008) | not run | 0.926 |"
    assert expected_cells in tables["table1_paper_rule"].to_markdown()
    assert "2 epochs" in tables["table1_resnet20_2_epochs"].title


def test_table1_prefers_runs_evaluated_every_epoch_and_marks_others():
    write_auc_run("scgda", val=0.9, test=0.9, trainer_evaluations=20)
    write_auc_run("scgda", val=0.6, test=0.6)
    write_auc_run("pdsca", test=0.5, trainer_evaluations=20)
    table = build_tables_by_name()["table1"]
    assert "| **0.600 (1)** | 0.500 (1)† |" in table.to_markdown()
    assert "† Evaluated every 5 epochs." in table.note
    assert get_column(build_comparison(), "Evaluated")[:2] == ["every 5 epochs", "every epoch"]


def test_table1_keeps_proxy_runs_out_of_paper_cells():
    write_auc_run("scgda", data="cifar10-0.1-proxy")
    markdown = build_tables_by_name()["table1_paper_rule"].to_markdown()
    assert "| CIFAR10 proxy | 10% | **0.510 (1)** | - |" in markdown
    assert "| CIFAR10 | 10% | not run | 0.818 |" in markdown


def test_table1_separates_two_copies_of_a_dataset():
    write_auc_run("scgda", dataset_checksum="first")
    write_auc_run("pdsca", dataset_checksum="second")
    datasets = get_column(build_tables_by_name()["table1"], "Dataset")
    assert {"CIFAR10, checksum=first", "CIFAR10, checksum=second"} <= set(datasets)


def test_ties_at_displayed_precision_are_all_bold():
    for method, auc in (("scgda", 0.92601), ("pdsca", 0.92599), ("nstorm", 0.925)):
        write_auc_run(method, val=auc, test=auc)
    expected_cells = "| **0.926 (1)** | **0.926 (1)** | 0.925 (1) |"
    assert expected_cells in build_tables_by_name()["table1"].to_markdown()
    assert expected_cells in build_summary().to_markdown()
    assert [row[1].is_bold for row in build_comparison().rows] == [True, True, False]


def test_printed_methods_are_shown_beside_the_paper_and_table1():
    write_auc_run("scgda", test=0.92)
    write_auc_run("scgda", test=0.8, label="table1_printed", method_keep_inner_step=False)
    tables = build_tables_by_name()
    expected_row = "| SCGDA | 0.818 (-0.008) | 0.810 (1) | 0.930 (1) | 0.800 (1) | 0.920 (1) |"
    assert expected_row in tables["table1_printed"].to_markdown()
    assert "0.800" not in tables["table1"].to_markdown()


def test_preset_table_lists_each_dataset_with_passes():
    write_auc_run("ce", test=0.95, label="best", trainer_epochs=30)
    for data in ("cifar100-0.1", "cifar10-0.01"):
        write_auc_run("ce", label="fast", data=data, trainer_epochs=8)
    table = build_tables_by_name()["presets"]
    assert get_column(table, "Preset") == ["fast", "fast", "best"]
    assert get_column(table, "Data") == ["CIFAR10, 1%", "CIFAR100, 10%", "CIFAR10, 10%"]
    assert get_column(table, "Passes") == ["2,000"] * 3
    assert get_column(table, "Paper's best") == ["0.703", "0.715", "0.931"]


def test_search_table_has_no_test_metric():
    for epochs, val in ((2, 0.6), (4, 0.7)):
        write_auc_run("ce", val=val, test=0.987, label="fast_tuning", trainer_epochs=epochs)
    groups = load_groups()
    (table,) = build_search_tables(groups, create_options(), FileNamer())
    assert get_column(table, "Settings") == ["trainer.epochs=4", "trainer.epochs=2"]
    assert get_column(table, "Validation AUC") == ["0.7000", "0.6000"]
    assert not any(b"0.987" in content for content in table.render_files().values())
    assert not list(build_comparisons(groups, create_options(), FileNamer()))


def test_search_winner_is_reported_without_search_seeds():
    write_gap_run("nstorm", seed=100, label="pl_tuning")
    write_gap_run("nstorm", seed=0)
    ((table, _),) = build_comparisons(load_groups(), create_options(), FileNamer())
    assert get_column(table, "Seeds") == ["1"]


def test_varying_task_setting_is_shown_in_every_row():
    for method, positives in (("ce", 2), ("ce", 16), ("nstorm", 8)):
        write_auc_run(method, task_positives=positives)
    descriptions = describe_differences(load_groups()).values()
    assert sorted(descriptions) == [f"task.positives={count}" for count in (16, 2, 8)]


def test_omitted_setting_differs_from_null():
    write_auc_run("ce", val=0.7)
    write_auc_run("ce", val=0.6, task_mixup=None)
    assert get_column(build_comparison(), "Settings") == ["", "task.mixup=null"]


def test_comparison_has_paired_difference_from_cross_entropy():
    write_auc_run("ce", val=0.7, test=0.6, label=None)
    for m in (5, 50):
        write_auc_run("mine", val=m / 60, test=0.7, label=None, method_m=m)
    table = build_comparison()
    assert table.title == "Deep AUC, CIFAR10, 10%, 100 epochs"
    assert get_column(table, "Method") == ["mine", "CE", "mine"]
    assert get_column(table, "Settings") == ["m=50", "", "m=5"]
    assert get_column(table, "Minus CE, paired")[0] == "+0.100 (+0.100 to +0.100)"


@pytest.mark.parametrize(("baseline", "row_index", "sign"), [(None, 1, 1), ("scgda", 0, -1)])
def test_seed_interval_matches_paired_t_test(baseline, row_index, sign):
    final_gaps = {"scgda": [0.3, 0.5, 0.45, 0.9], "nstorm": [0.1, 0.4, 0.2]}
    for method, values in final_gaps.items():
        for seed, gap in enumerate(values):
            write_gap_run(method, seed, gaps=[1, 1, 1, 1, gap])
    record = build_comparison(baseline=baseline).records[row_index]
    expected = stats.ttest_rel(final_gaps["scgda"][:3], final_gaps["nstorm"]).confidence_interval()
    actual = [record["minus_baseline_low"], record["minus_baseline_high"]]
    assert actual == pytest.approx(sorted(sign * bound for bound in expected))


def test_comparison_gives_cost_to_target_gap():
    write_gap_run("nstorm", gaps=[1, 1, 0.5, 0.009, 0.001])
    write_gap_run("scgda", gaps=[1, 1, 0.9, 0.6, 0.1])
    table = build_comparison()
    assert get_column(table, "Target gap") == ["0.01", "0.01"]
    assert get_column(table, "Queries to target") == ["300", "not reached"]
    assert get_column(table, "Gap closed") == ["99.90%", "90.00%"]
    assert get_column(build_comparison(target_gap=0.5), "Samples to target") == ["20", "2,000"]


def test_comparison_ranks_each_problem_separately():
    for sigma in (1, 2):
        for method, gap in (("scgda", 0.2), ("nstorm", 0.1)):
            write_gap_run(method, gaps=[1, 1, 1, 1, gap * sigma**2], task_sigma=sigma)
    assert [row[1].is_bold for row in build_comparison().rows] == [True, False, True, False]


def test_summary_uses_chosen_rows_columns_and_names():
    for data, test in (("cifar10-0.1", 0.9), ("cifar100-0.01", 0.6)):
        write_auc_run("nstorm", test=test, data=data)
        write_auc_run("ce", test=0.7, data=data)
    write_gap_run("nstorm")
    names = {"nstorm": "Ours", "cifar100": "C-100"}
    table = build_summary(names, rows=["method"], columns=["dataset"], experiment="table1")
    assert table.to_markdown().splitlines()[2:6] == [
        "| Method | CIFAR10, 10% | C-100, 1% |",
        "| --- | --- | --- |",
        "| Ours | **0.900 (1)** | 0.600 (1) |",
        "| CE | 0.700 (1) | **0.700 (1)** |",
    ]


def test_summary_cell_never_mixes_budgets():
    for epochs in (10, 100):
        write_auc_run("ce", trainer_epochs=epochs, method_m=5)
    write_auc_run("ce")
    table = build_summary(rows=["method.m"], metric="val_auc")
    assert table.header == ["method.m", "Budget", "CE"]
    assert get_column(table, "method.m") == ["default", "5", "5"]


@pytest.mark.parametrize(
    "options", [{"rows": ["typo"]}, {"metric": "typo"}, {"experiment": "typo"}]
)
def test_summary_rejects_unknown_names(options):
    write_auc_run("ce")
    with pytest.raises(InputError, match="typo"):
        build_summary(**options)


def test_table_formats_escape_user_text():
    write_auc_run(MARKUP)
    files = build_tables_by_name()["table1"].render_files()
    expected_latex = r"=\textless{}script\textgreater{}\$\textbackslash{}x\_\textbar{}\&{[}$\gamma$"
    assert expected_latex in files["table1.tex"].decode()
    assert r"=\<script\>\$\\x\_\|\&\[" in files["table1.md"].decode()
    assert f",'{MARKUP}," in files["table1.csv"].decode()


def test_latex_has_label_and_no_table_number():
    write_auc_run("ce")
    latex = build_tables_by_name()["table1"].to_latex()
    assert r"\label{tab:table1}" in latex
    assert r"\caption{Test AUC at the best validation epoch (100 epochs)." in latex


@pytest.mark.skipif(shutil.which("pdflatex") is None, reason="pdflatex is not installed")
def test_latex_compiles():
    for method in (MARKUP, "[first", "*second"):
        write_auc_run(method, trainer_evaluations=20, data="données%-0.1")
    tables = [
        *build_tables_by_name().values(),
        build_comparison(),
        build_summary(rows=["method"], columns=["dataset"]),
    ]
    body = "".join(rf"{table.to_latex()}\ref{{tab:{table.name}}}" for table in tables)
    preamble = r"\documentclass{article}\usepackage{booktabs,adjustbox}"
    Path("paper.tex").write_text(rf"{preamble}\begin{{document}}{body}\end{{document}}")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    process = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=60)
    assert process.returncode == 0, process.stdout
