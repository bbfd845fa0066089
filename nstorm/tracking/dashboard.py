"""The W&B workspace: curves by method with seed bands, and the ablations' panels."""

import wandb_workspaces.reports.v2 as panels
import wandb_workspaces.workspaces as workspaces

_ABLATION_SYMBOLS = {"m": "m", "gamma": "γ", "tau": "τ"}


def _create_line_plot(
    title: str, x: str, y: str, group_by: str, *, log: bool = False
) -> panels.LinePlot:
    return panels.LinePlot(
        title=title,
        x=x,
        y=[y],
        log_x=log,
        log_y=log,
        groupby=panels.Config(group_by),
        groupby_aggfunc="mean",
        groupby_rangefunc="minmax",
        aggregate=True,
    )


def create_workspace(entity: str, project: str) -> workspaces.Workspace:
    """Return an unsaved workspace. It pools all visible runs, so filter it to one dataset."""
    sections = {
        "Deep AUC": [
            _create_line_plot(f"{y} by {x}", x, y, "method.name")
            for y in ("val_auc", "test_auc")
            for x in ("epoch", "passes", "seconds")
        ],
        "Ablations": [
            panel
            for key, symbol in _ABLATION_SYMBOLS.items()
            for panel in (
                _create_line_plot(
                    f"val_auc for each {symbol}", "epoch", "val_auc", f"method.{key}"
                ),
                panels.ScatterPlot(
                    title=f"val_auc against {symbol}",
                    x=panels.Config(f"method.{key}"),
                    y=panels.SummaryMetric("val_auc"),
                ),
            )
        ],
        "Small tasks": [
            _create_line_plot(f"{y} by {x}", x, y, "method.name", log=True)
            for y in ("gap", "grad_norm")
            for x in ("samples", "queries")
        ],
    }
    return workspaces.Workspace(
        entity=entity,
        project=project,
        name="nstorm",
        sections=[
            workspaces.Section(name=name, panels=section_panels, is_open=True)  # type: ignore[arg-type]
            for name, section_panels in sections.items()
        ],
    )
