"""Build a report: every table and figure, and one HTML page that shows them all."""

import base64
import os
import re
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import jinja2

from nstorm.errors import InputError
from nstorm.report.auc_tables import build_auc_tables
from nstorm.report.comparisons import build_comparisons, build_search_tables
from nstorm.report.figure import Figure
from nstorm.report.groups import pool_runs
from nstorm.report.loading import load_runs
from nstorm.report.names import FileNamer
from nstorm.report.operating_points import build_operating_points
from nstorm.report.options import ReportOptions
from nstorm.report.paper_figures import build_paper_figures
from nstorm.report.plotting import render_figure_files
from nstorm.report.summary import build_summary_table
from nstorm.report.sweeps import build_sweep_figures
from nstorm.report.table import Table
from nstorm.storage.files import write_atomic

_PAGE_NAME = "index.html"
_PAGE_SIGNATURE = "<title>nstorm report</title>"
_FILE_LINK = re.compile(r'<a href="\./([^"]+\.(?:md|tex|csv|pdf|png))">')
_FIGURES_PER_PROCESS = 4


class Report(NamedTuple):
    """A written report: its page, its content, and a message for each skipped run."""

    page: Path
    tables: list[Table]
    figures: list[Figure]
    skipped: list[str]


def build_report(output_directory: Path, report_directory: Path, options: ReportOptions) -> Report:
    """Write the report of all runs under ``output_directory``.

    The files of a previous report in ``report_directory`` are deleted, and other files are kept.

    Raises:
        InputError: If there is no finished run, if ``options`` names something that no run has, or
            if ``report_directory`` has an ``index.html`` that is not a report.
    """
    previous_files = _list_previous_files(report_directory)
    runs, skipped = load_runs(output_directory)
    if not runs:
        message = f"there is no finished run under {output_directory}"
        raise InputError("\n  ".join([message, *skipped]))
    groups = pool_runs(runs, options.names)
    methods = sorted({group.method for group in groups})
    if options.baseline not in (None, *methods):
        raise InputError(f"baseline={options.baseline} is not one of the methods {methods}")

    namer = FileNamer()
    names = groups[0].names
    reported = [group for group in groups if not group.is_search_only]
    summary_name = namer.create_stem("summary")
    summaries = [build_summary_table(reported, options.table, summary_name)] if reported else []
    auc_tables = list(build_auc_tables(groups, names, namer))
    paper_figures = build_paper_figures(reported, names)
    comparisons = list(build_comparisons(groups, options, namer))
    searches = list(build_search_tables(groups, options, namer))
    sweeps = list(build_sweep_figures(groups, namer))
    operating_points = list(build_operating_points(reported, namer))
    tables = [*auc_tables, *summaries, *(table for table, _ in comparisons), *searches]
    tables += [point.table for point in operating_points]
    figures = [
        *(figure for figure, _ in paper_figures if figure.panels),
        *(figure for _, table_figures in comparisons for figure in table_figures),
        *sweeps,
    ]
    files = _render_files(tables, figures)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("nstorm.report", ""), autoescape=True
    )
    page = environment.get_template(_PAGE_NAME).render(
        run_count=sum(len(group.runs) + group.diverged_count for group in groups),
        output_directory=output_directory,
        hardware=sorted({getattr(run.result, "hardware", "") for run in runs} - {""}),
        auc_tables=auc_tables,
        summaries=summaries,
        paper_figures=paper_figures,
        comparisons=comparisons,
        searches=searches,
        sweeps=sweeps,
        operating_points=operating_points,
        skipped=skipped,
        encode_image=lambda figure: base64.b64encode(files[f"{figure.name}.png"]).decode(),
    )

    # The page lists the report's files, so this order leaves no unlisted file after a crash.
    for path in previous_files:
        path.unlink()
    for name, content in {_PAGE_NAME: page.encode(errors="replace"), **files}.items():
        write_atomic(report_directory / name, content)
    return Report(report_directory / _PAGE_NAME, tables, figures, skipped)


def _list_previous_files(report_directory: Path) -> list[Path]:
    """Return the files in ``report_directory`` that its ``index.html`` links to."""
    path = report_directory / _PAGE_NAME
    if not path.exists():
        return []
    page = path.read_text(encoding="utf-8", errors="replace")
    if _PAGE_SIGNATURE not in page:
        raise InputError(f"{path} is not an nstorm report; set report_dir to another directory")
    names = {unquote(name) for name in _FILE_LINK.findall(page)}
    return [path for path in report_directory.iterdir() if path.name in names]


def _render_files(tables: list[Table], figures: list[Figure]) -> dict[str, bytes]:
    rendered = [table.render_files() for table in tables]
    worker_count = min(8, os.cpu_count() or 1, len(figures) // _FIGURES_PER_PROCESS)
    if worker_count < 2:
        rendered += map(render_figure_files, figures)
    else:
        with ProcessPoolExecutor(worker_count) as pool:
            rendered += pool.map(render_figure_files, figures)
    return {name: content for files in rendered for name, content in files.items()}
