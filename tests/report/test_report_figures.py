import numpy as np
import pytest
from report_support import STEPS, create_options, load_groups, write_auc_run, write_gap_run

from nstorm.report.comparisons import build_comparisons
from nstorm.report.names import FileNamer
from nstorm.report.paper_figures import build_paper_figures
from nstorm.report.plotting import draw_figure
from nstorm.report.sweeps import build_sweep_figures


def build_paper_figure(name):
    groups = load_groups()
    figures = build_paper_figures(groups, groups[0].names)
    return next(figure for figure, _ in figures if figure.name == name)


def build_comparison_figures():
    ((_, figures),) = build_comparisons(load_groups(), create_options(), FileNamer())
    return {figure.name.rpartition("_")[2]: figure for figure in figures}


def get_legend_entries(canvas):
    return [text.get_text() for text in canvas.legends[0].get_texts()]


def test_figure2_shows_missing_datasets_as_not_run():
    write_auc_run("nstorm", trainer_evaluations=20)
    for method, evaluation_count in (("nstorm", 100), ("ce", 20)):
        write_auc_run(method, data="cifar100-0.1", trainer_evaluations=evaluation_count)
    figure = build_paper_figure("fig02_convergence")
    assert [(panel.title, panel.subtitle) for panel in figure.panels] == [
        ("CAT_vs_DOG, 10%", ""),
        ("CIFAR10, 10%", "1 seed, evaluated every 5 epochs"),
        ("CIFAR100, 10%", "1 seed"),
        ("STL10, 10%", ""),
    ]
    canvas = draw_figure(figure)
    assert get_legend_entries(canvas) == ["NSTORM", "CE (evaluated every 5 epochs)"]
    assert canvas.axes[3].texts[-1].get_text() == "not run"


@pytest.mark.parametrize(
    ("datasets", "expected_counts"),
    [(["cifar100"], [1, 0]), (["cifar10"], [0, 4]), (["cifar10", "cifar100"], [1, 4])],
)
def test_ablation_figure_is_never_a_copy_of_another(datasets, expected_counts):
    for dataset in datasets:
        for m in (50, 500):
            write_auc_run("nstorm", label="ablations", data=f"{dataset}-0.1", method_m=m)
    figures = map(build_paper_figure, ("fig03_m", "fig08_m_all"))
    assert [len(figure.panels) for figure in figures] == expected_counts


def test_curves_share_seeds_or_legend_counts_them():
    write_auc_run("nstorm", test=0.7, label="ablations", data="cifar100-0.1", method_m=50)
    for seed, test in enumerate((0.6, 0.9)):
        write_auc_run(
            "nstorm", seed, test=test, label="ablations", data="cifar100-0.1", method_m=500
        )
    (panel,) = build_paper_figure("fig03_m").panels
    assert panel.subtitle == "1 seed"
    assert [series.y[-1] for series in panel.series] == pytest.approx([0.7, 0.6])
    canvas = draw_figure(build_comparison_figures()["curves"])
    assert set(get_legend_entries(canvas)) == {"NSTORM, m=50 (1 seed)", "NSTORM, m=500 (2 seeds)"}


def test_legend_fits_and_curves_have_distinct_styles():
    for index in range(12):
        write_auc_run("W" * 150 if index == 0 else "nstorm", method_long_name=f"{index:050}")
    canvas = draw_figure(build_comparison_figures()["curves"])
    canvas.draw_without_rendering()
    extent = canvas.legends[0].get_window_extent()
    assert all(canvas.bbox.contains(*corner) for corner in extent.corners())
    assert len({line.get_color() for line in canvas.axes[0].lines}) == 10


def test_rate_figure_has_fitted_and_theorem_slopes():
    write_gap_run("nstorm", label="pl", columns={"mean_grad_norm": STEPS.clip(min=100) ** -0.5})
    figure = build_paper_figure("pl_rate")
    canvas = draw_figure(figure)
    assert canvas.axes[0].get_yscale() == "log"
    assert get_legend_entries(canvas) == ["NSTORM (slope -0.50)", "Theorem (slope -1/3)"]
    guide = figure.panels[0].guide
    assert np.diff(np.log(guide.y)) / np.diff(np.log(guide.x)) == pytest.approx([-1 / 3])


def test_error_figure_uses_only_runs_with_error_columns():
    write_gap_run("scgda")
    write_gap_run("nstorm", 0)
    assert "errors" not in build_comparison_figures()
    errors = {"u_error": [np.nan, 4, 3, 2, 1], "v_error": [np.nan] * 5}
    write_gap_run("nstorm", 1, columns=errors)
    write_gap_run("scgda", 1, columns=errors)
    figure = build_comparison_figures()["errors"]
    (panel,) = figure.panels
    assert (panel.y, panel.subtitle) == ("u_error", "1 seed")
    assert [list(line.get_ydata()) for line in draw_figure(figure).axes[0].lines] == [
        [4, 3, 2, 1]
    ] * 2


def test_sweep_plots_validation_auc_against_each_setting():
    for gamma in (0.1, 0.5):
        for m in (5, 50, 500):
            write_auc_run("nstorm", val=gamma + m / 2000, method_gamma=gamma, method_m=m)
    sweep, heat_map = build_sweep_figures(load_groups(), FileNamer())
    assert [(panel.x, panel.y) for panel in sweep.panels] == [
        ("method.gamma", "val_auc"),
        ("method.m", "val_auc"),
    ]
    best_line = draw_figure(sweep).axes[0].lines[1]
    np.testing.assert_allclose(best_line.get_xydata(), [[0.1, 0.35], [0.5, 0.75]])
    grid = draw_figure(heat_map).axes[0].images[0].get_array()
    np.testing.assert_allclose(grid, [[0.1025, 0.5025], [0.125, 0.525], [0.35, 0.75]])


def test_heat_map_excludes_runs_that_differ_in_a_third_setting():
    for gamma in (0.1, 0.5):
        for m in (5, 50):
            write_auc_run("nstorm", val=0.6, method_gamma=gamma, method_m=m)
    write_auc_run("nstorm", val=0.9, method_gamma=0.1, method_m=5, trainer_epochs=200)
    _, heat_map = build_sweep_figures(load_groups(), FileNamer())
    (panel,) = heat_map.panels
    assert panel.subtitle == "trainer.epochs=100"
    assert panel.series[0].z.tolist() == [0.6] * 4


def test_sweep_shows_omitted_setting_as_default():
    write_auc_run("ce")
    write_auc_run("ce", task_mixup=0.2)
    (sweep,) = build_sweep_figures(load_groups(), FileNamer())
    tick_labels = draw_figure(sweep).axes[0].get_xticklabels()
    assert [label.get_text() for label in tick_labels] == ["0.2", "default"]


def test_random_search_heat_map_has_one_point_per_trial():
    for gamma, weight in np.random.default_rng(0).uniform(size=(15, 2)):
        write_gap_run("pdsca", gaps=[1, 1, 1, 1, gamma], method_gamma=gamma, method_v_weight=weight)
    _, heat_map = build_sweep_figures(load_groups(), FileNamer())
    (points,) = draw_figure(heat_map).axes[0].collections
    assert len(points.get_offsets()) == 15
    np.testing.assert_allclose(points.get_array(), points.get_offsets()[:, 0])
