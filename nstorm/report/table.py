"""A table, and its Markdown, LaTeX and CSV files. Cell text is escaped in each format."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nstorm.report.groups import Group
from nstorm.report.names import join_nonempty
from nstorm.report.statistics import compute_moments
from nstorm.storage.files import format_csv

NOT_RUN = "not run"
SEEDS_NOTE = (
    "A cell is the mean ± standard deviation over its finished seeds, with their number in "
    "parentheses."
)
_GREEK_LETTERS = {
    "α": "alpha",
    "β": "beta",
    "γ": "gamma",
    "ε": "epsilon",
    "η": "eta",
    "λ": "lambda",
    "μ": "mu",
    "ρ": "rho",
    "σ": "sigma",
    "τ": "tau",
}
# Styler's escape="latex" skips captions, non-ASCII symbols, and a "[" or "*" that starts a row.
_LATEX_ESCAPES = str.maketrans(
    {
        **{character: "\\" + character for character in "&%$#_{}"},
        **{letter: f"$\\{command}$" for letter, command in _GREEK_LETTERS.items()},
        **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
        **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"},
        **{"±": r"$\pm$", "†": r"$^\dagger$", "‡": r"$^\ddagger$", "§": r"\S{}", "\n": " "},
    }
)
_FOOTNOTE_MARKS = "†‡§"


class Cell(NamedTuple):
    """The text of a table cell, and whether it is the best result."""

    text: str
    is_bold: bool = False


@dataclass(frozen=True)
class Table:
    """A table of results.

    Attributes:
        name: The stem of its files, and its LaTeX label after ``tab:``.
        title: The title, without a table number.
        note: How to read the cells.
        header: The column titles.
        rows: The formatted cells.
        records: The same results at full precision, for the CSV file.
        paper_number: The table's number in the paper, such as "Table 1". LaTeX omits it.
    """

    name: str
    title: str
    note: str
    header: list[str]
    rows: list[list[Cell]]
    records: list[dict[str, Any]]
    paper_number: str = ""

    @property
    def heading(self) -> str:
        """The title, after the paper's table number if there is one."""
        return join_nonempty(self.paper_number, self.title, separator=": ")

    def render_files(self) -> dict[str, bytes]:
        """Return the content of the table's files, by file name."""
        texts = {
            "md": self.to_markdown(),
            "tex": self.to_latex(),
            "csv": format_csv(*self.tabulate_records()),
        }
        return {f"{self.name}.{key}": text.encode(errors="replace") for key, text in texts.items()}

    def tabulate_records(self) -> tuple[list[Any], list[list[Any]]]:
        """Return the column names and rows of ``records``."""
        keys = list(dict.fromkeys(key for record in self.records for key in record))
        return keys, [[record.get(key) for key in keys] for record in self.records]

    def to_markdown(self) -> str:
        """Return the heading, a pipe table and the note."""
        lines = [
            map(_escape_markdown, self.header),
            ["---"] * len(self.header),
            *(map(_format_markdown_cell, row) for row in self.rows),
        ]
        body = "".join(f"| {' | '.join(line)} |\n" for line in lines)
        return f"### {_escape_markdown(self.heading)}\n\n{body}\n{_escape_markdown(self.note)}\n"

    def to_latex(self) -> str:
        """Return a ``table*`` environment, which needs the packages booktabs and adjustbox."""
        frame = pd.DataFrame([[_format_latex_cell(cell) for cell in row] for row in self.rows])
        styler = frame.style.hide(axis="index")
        styler.format_index(lambda index: _escape_latex(self.header[index]), axis="columns")
        latex = styler.to_latex(
            environment="table*",
            position_float="centering",
            hrules=True,
            caption=_escape_latex(f"{self.title}. {self.note}"),
            label=f"tab:{self.name}",
        )
        latex = latex.replace(
            r"\begin{tabular}", "\\adjustbox{max width=\\linewidth}{%\n\\begin{tabular}"
        )
        latex = latex.replace(r"\end{tabular}", r"\end{tabular}}")
        return "% Needs \\usepackage{booktabs,adjustbox}.\n" + latex


def _escape_markdown(text: str) -> str:
    return re.sub(r"[\\`*<>|$~&\[\]]|(?<!\w)_|_(?!\w)", r"\\\g<0>", text).replace("\n", " ")


def _format_markdown_cell(cell: Cell) -> str:
    text = _escape_markdown(cell.text)
    return f"**{text}**" if cell.is_bold else text


def _escape_latex(text: str) -> str:
    return text.translate(_LATEX_ESCAPES)


def _format_latex_cell(cell: Cell) -> str:
    text = _escape_latex(cell.text)
    return rf"\textbf{{{text}}}" if cell.is_bold else text


def align_rows(rows: list[dict[str, Cell]]) -> tuple[list[str], list[list[Cell]]]:
    """Return the header and cells of rows that are keyed by column title.

    Columns follow the order of the longest row. A column without any text is dropped, and an
    absent cell becomes "-".
    """
    titles = dict.fromkeys(key for row in sorted(rows, key=len, reverse=True) for key in row)
    header = [key for key in titles if any(key in row and row[key].text for row in rows)]
    return header, [[row.get(key, Cell("-")) for key in header] for row in rows]


def format_moments(values: np.ndarray, format_spec: str) -> str:
    """Format the mean ± standard deviation of ``values``, or return "-" if there are none."""
    parts = [format(part, format_spec) for part in compute_moments(values) if part is not None]
    return " ± ".join(parts) or "-"


def find_best_groups(groups: Iterable[Group], metric: str, format_spec: str) -> set[Group]:
    """Return the groups whose mean, rounded by ``format_spec``, equals the best rounded mean.

    Higher is better for a classifier's metrics, and lower is better for all others.
    """
    scores = {
        group: float(format(values.mean(), format_spec)) * (1 if group.is_classifier else -1)
        for group in groups
        if len(values := group.get_values(metric))
    }
    best_score = max(scores.values(), default=None)
    return {group for group, score in scores.items() if score == best_score}


class CellFormatter:
    """Format one group per cell, and mark groups that were not evaluated every epoch."""

    def __init__(self, groups: Iterable[Group]) -> None:
        """Assign a footnote mark to each evaluation interval that occurs in ``groups``."""
        notes = sorted({group.evaluation_note for group in groups} - {""})
        mark_count = len(_FOOTNOTE_MARKS)
        self._marks = {
            note: _FOOTNOTE_MARKS[index % mark_count] * (1 + index // mark_count)
            for index, note in enumerate(notes)
        }

    def format_cell(
        self, group: Group | None, metric: str, format_spec: str, *, is_bold: bool = False
    ) -> Cell:
        """Return a cell such as "0.910 ± 0.014 (2)†, 1 diverged", or "not run" for None."""
        if group is None:
            return Cell(NOT_RUN)
        values = group.get_values(metric)
        mark = self._marks.get(group.evaluation_note, "")
        text = join_nonempty(
            f"{format_moments(values, format_spec)} ({len(values)}){mark}" if len(values) else "",
            f"{group.diverged_count} diverged" if group.diverged_count else "",
        )
        return Cell(text or "-", is_bold=is_bold)

    def format_footnotes(self) -> str:
        """Return one sentence for each footnote mark."""
        return " ".join(f"{mark} {note.capitalize()}." for note, mark in self._marks.items())


def create_record(group: Group | None, metric: str) -> dict[str, Any]:
    """Return the CSV fields of the cell that ``CellFormatter.format_cell`` formats."""
    if group is None:
        return {metric: None, "std": None, "seeds": 0}
    mean, std = compute_moments(group.get_values(metric))
    return {
        metric: mean,
        "std": std,
        "seeds": len(group.runs),
        "diverged": group.diverged_count,
        "evaluations": group.settings.get("trainer.evaluations"),
        "run": group.runs[0].stored.name if group.runs else None,
    }
