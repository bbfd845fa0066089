"""The figures of the two papers, each from the runs of one experiment."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from nstorm.report.auc_tables import PAPER_DATASETS, select_table1_groups
from nstorm.report.figure import (
    BANDS_NOTE,
    RATE_NOTE,
    Figure,
    Panel,
    Series,
    build_curve_panel,
    build_method_panel,
    build_rate_panel,
)
from nstorm.report.groups import (
    Group,
    describe_problems,
    group_by,
    restrict_to_shared_seeds,
    select_best_per_method,
    select_experiment,
    split_by_problem,
)
from nstorm.report.names import format_percentage, join_nonempty

_IMRATIO = 0.1
_ABLATION_DATASET = "cifar100"
# The setting, its symbol, the method, and the figure numbers for CIFAR100 and for all datasets.
_ABLATIONS = (
    ("m", "m", "nstorm", 3, 8),
    ("gamma", "γ", "nstorm", 4, 9),
    ("upper_bound", "upper bound", "ada_nstorm", 5, 10),
    ("tau", "τ", "ada_nstorm", 6, 11),
)
# The experiment, file stem, title, x and y. Without a y, each task shows its headline metric.
_SMALL_TASK_FIGURES = (
    ("portfolio", "fig12_portfolio_gap", "Figure 12: portfolio", "samples", "gap"),
    ("portfolio", "fig13_portfolio_gradient", "Figure 13: portfolio", "samples", "grad_norm"),
    ("portfolio_periods", "portfolio_periods", "The worst-period portfolio", "samples", "gap"),
    ("policy_evaluation", "fig14_policy", "Figure 14: policy evaluation", "samples", "gap"),
    ("scsg", "scsg_comparison", "SC-SCSG and its baselines", "queries", None),
)


def build_paper_figures(groups: list[Group], names: Mapping[str, str]) -> list[tuple[Figure, str]]:
    """Return each figure in the papers' order, with the experiment that provides its runs.

    Args:
        groups: All groups of the report.
        names: Display names of methods and datasets.
    """
    groups = [group for group in groups if group.runs]
    figures = [
        *((figure, "toy") for figure in _build_toy_figures(groups)),
        *((figure, "table1") for figure in _build_convergence_figures(groups, names)),
        *((figure, "ablations") for figure in _build_ablation_figures(groups, names)),
        *((_build_small_task_figure(groups, *row), row[0]) for row in _SMALL_TASK_FIGURES),
        (_build_rate_figure(groups), "pl"),
        (_build_embedding_figure(groups), "scsg"),
    ]
    return sorted(figures, key=lambda pair: (not pair[0].name.startswith("fig"), pair[0].name))


def _select_longest_groups(groups: list[Group], experiment: str) -> list[Group]:
    """Return an experiment's groups at the longest budget of each problem."""
    longest_groups = []
    for same in split_by_problem(select_experiment(groups, experiment)):
        budget = max((group.budget for group in same), key=lambda b: (b[0] == "epoch", b[1]))
        longest_groups += [group for group in same if group.budget == budget]
    return longest_groups


def _select_problems(groups: list[Group], experiment: str) -> list[tuple[str, list[Group]]]:
    """Return the title of each of an experiment's problems, and each method's best group on it."""
    groups = _select_longest_groups(groups, experiment)
    descriptions = describe_problems(groups)
    has_many_tasks = len({group.task for group in groups}) > 1
    problems = []
    for same in split_by_problem(groups):
        first = same[0]
        task_name = first.task_name if has_many_tasks else ""
        title = join_nonempty(task_name, first.data_name, descriptions[first])
        problems.append((title, select_best_per_method(same)))
    return problems


def _format_note(groups: list[Group]) -> str:
    return f"{' and '.join(sorted({group.budget_name for group in groups}))}. {BANDS_NOTE}"


def _build_toy_figures(groups: list[Group]) -> Iterator[Figure]:
    problems = _select_problems([group for group in groups if group.task == "toy"], "toy")
    stationary_line = Series("y = 4x", "", np.array([0, 1]), np.array([0, 4]))
    panels = []
    for _, same in sorted(problems, key=lambda problem: problem[1][0].settings["task.sigma"]):
        series = [
            Series(
                group.method_name,
                group.method,
                group.runs[0].curves["x"],
                group.runs[0].curves["y"],
            )
            for group in restrict_to_shared_seeds(same)
        ]
        title = f"σ = {same[0].settings['task.sigma']:g}"
        panels.append(Panel(title, "x", "y", series, "path", guide=stationary_line))
    note = "The first seed's path, from the star to a dot. Every point of y = 4x is stationary."
    middle = max(0, len(panels) - 1) // 2
    title = "Figure 1: trajectories on the toy problem"
    yield Figure("fig01_toy", title, note, panels[middle : middle + 1])
    title = "Figure 7: trajectories as the noise grows"
    yield Figure("fig07_toy_noise", title, note, panels if len(panels) > 1 else [])


def _arrange_dataset_panels(
    panels: Mapping[Group, Panel], names: Mapping[str, str], x: str
) -> list[Panel]:
    """Order panels by dataset. Beside any of the paper's datasets, show the others as not run."""
    keyed_panels = [((group.dataset, group.imratio or 0), panel) for group, panel in panels.items()]
    missing = {(dataset, _IMRATIO) for dataset in PAPER_DATASETS} - dict(keyed_panels).keys()
    if len(missing) < len(PAPER_DATASETS):
        keyed_panels += [
            (key, Panel(f"{names[key[0]]}, {format_percentage(_IMRATIO)}", x, "test_auc"))
            for key in missing
        ]
    keyed_panels.sort(key=lambda pair: (pair[0][0] not in PAPER_DATASETS, pair[0]))
    return [panel for _, panel in keyed_panels]


def _build_convergence_figures(groups: list[Group], names: Mapping[str, str]) -> Iterator[Figure]:
    candidates = (
        [group for group in cells if group.imratio == _IMRATIO]
        for cells in select_table1_groups(groups, "table1").values()
    )
    cells = next(filter(None, candidates), [])
    for name, title, x in (
        ("fig02_convergence", "Figure 2: test AUC against epochs", "epoch"),
        ("auc_by_passes", "Test AUC against forward-backward passes", "passes"),
        ("auc_by_seconds", "Test AUC against training time", "seconds"),
    ):
        panels = {
            same[0]: build_method_panel(same[0].data_name, same, x, "test_auc")
            for same in split_by_problem(cells)
        }
        arranged = _arrange_dataset_panels(panels, names, x)
        yield Figure(name, title, _format_note(cells), arranged, allows_page_width=True)


def _build_ablation_figures(groups: list[Group], names: Mapping[str, str]) -> Iterator[Figure]:
    groups = [group for group in _select_longest_groups(groups, "ablations") if group.is_classifier]
    for key, symbol, method, number, all_datasets_number in _ABLATIONS:
        setting = f"method.{key}"
        panels = {}
        candidates = [g for g in groups if g.method == method and setting in g.settings]
        for same in split_by_problem(candidates):
            sweep = _find_longest_sweep(same, setting)
            if len(sweep) > 1:
                labels = {
                    group: f"{symbol} = {group.settings[setting]:g}"
                    for group in restrict_to_shared_seeds(sweep)
                }
                panels[same[0]] = build_curve_panel(same[0].data_name, labels, "epoch", "test_auc")
        main_panels = [
            panel
            for group, panel in panels.items()
            if (group.dataset, group.imratio) == (_ABLATION_DATASET, _IMRATIO)
        ][:1]
        subject = f"{names[method]} for each {symbol}"
        note = _format_note(list(panels))
        figure = Figure(f"fig{number:02}_{key}", f"Figure {number}: {subject}", note, main_panels)
        yield figure
        has_other_data = len(panels) > len(main_panels)
        yield replace(
            figure,
            name=f"fig{all_datasets_number:02}_{key}_all",
            title=f"Figure {all_datasets_number}: {subject} and dataset",
            panels=_arrange_dataset_panels(panels, names, "epoch") if has_other_data else [],
            allows_page_width=True,
        )


def _find_longest_sweep(groups: list[Group], setting: str) -> list[Group]:
    """Return the largest set of groups that differ only in ``setting``, sorted by its value."""
    sweeps = group_by(
        groups, lambda group: json.dumps(group.settings | {setting: None}, sort_keys=True)
    )
    longest_sweep = max(sweeps.values(), key=len)
    return sorted(longest_sweep, key=lambda group: group.settings[setting])


def _build_small_task_figure(
    groups: list[Group], experiment: str, name: str, title: str, x: str, y: str | None
) -> Figure:
    problems = _select_problems(groups, experiment)
    panels = [
        build_method_panel(panel_title, same, x, y or same[0].result.headline)
        for panel_title, same in problems
    ]
    panels = [panel for panel in panels if panel.series]
    note = _format_note([same[0] for _, same in problems])
    if len(panels) > 4:
        return Figure(name, title, note, panels, column_count=4, allows_page_width=True)
    return Figure(name, title, note, panels)


def _build_rate_figure(groups: list[Group]) -> Figure:
    panels = [build_rate_panel(title, same) for title, same in _select_problems(groups, "pl")]
    title = "The rate on a dual that is PL but not concave"
    note = f"{BANDS_NOTE} {RATE_NOTE}"
    return Figure("pl_rate", title, note, [panel for panel in panels if panel.series])


def _build_embedding_figure(groups: list[Group]) -> Figure:
    candidates = [g for g in groups if g.task == "sne" and "solution" in g.runs[0].stored.tables]
    panels = []
    if candidates:
        group = min(candidates, key=lambda group: ("scsg" not in group.experiments, group.rank))
        run = group.runs[0]
        x, y, classes = (run.stored.tables["solution"][key] for key in ("x", "y", "class"))
        series = [
            Series(f"{label:g}", "", x[classes == label], y[classes == label])
            for label in np.unique(classes)
        ]
        title = f"{group.method_name}, KL {run.result.metrics['objective']:.1f}"
        panels.append(Panel(title, "x", "y", series, "scatter"))
    note = (
        "The first seed of the method with the lowest KL divergence. Colours are classes, which "
        "the objective does not use."
    )
    return Figure("sne_embedding", "Stochastic neighbour embedding", note, panels)
