"""The outcome of each run, and its presentation at the end of a command."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any, Literal

RunStatus = Literal[
    "finished", "diverged", "failed", "running", "interrupted", "corrupt", "missing"
]


@dataclass(frozen=True)
class RunSummary:
    """The outcome of one run.

    Attributes:
        title: The task, dataset and method, as in ``Job.title``.
        path: The run directory, or None if the data must be downloaded to compute its name.
        result: The content of ``result.json``, if the run has ended.
        reused: Whether an earlier command produced the result.
        progress: The fraction of the steps taken. It is 1 only if no work is left.
        seconds: The training time so far.
    """

    title: str
    seed: int
    status: RunStatus
    path: Path | None = None
    result: dict[str, Any] | None = None
    reused: bool = False
    progress: float = 0.0
    seconds: float = 0.0

    @property
    def problem(self) -> str:
        """The task and dataset."""
        return self.title.rpartition(" ")[0]


@dataclass(frozen=True)
class Objective:
    """The mean over a job's seeds of the metric that settings are selected by.

    Attributes:
        metric: The name of the metric.
        value: The worst possible value if a seed diverged.
    """

    metric: str
    value: float

    @property
    def loss(self) -> float:
        """``value``, negated if higher is better."""
        return -self.value if _is_auc(self.metric) else self.value


def compute_objective(summaries: Sequence[RunSummary]) -> Objective | None:
    """Return the objective of one job: its headline metric, on the validation set for a test one.

    Returns:
        None unless every run has finished with that metric or has diverged.
    """
    results = [run.result for run in summaries if run.result and run.status != "failed"]
    if not results or len(results) < len(summaries):
        return None
    metric = _get_selection_metric(results[0]["headline"])
    if any(result["status"] == "diverged" for result in results):
        return Objective(metric, 0.0 if _is_auc(metric) else math.inf)
    values = _get_values(results, metric)
    return Objective(metric, statistics.mean(values)) if values else None


def _get_selection_metric(headline: str) -> str:
    return f"val_{headline.removeprefix('test_')}" if headline.startswith("test_") else headline


def _is_auc(metric: str) -> bool:
    return metric.endswith("auc")


def list_failures(summaries: Sequence[RunSummary]) -> list[str]:
    """Return one message for each failed run."""
    return [
        f"{run.title}, seed {run.seed}: {run.result['error']} (see {run.path}/train.log)"
        for run in summaries
        if run.status == "failed" and run.result
    ]


def format_job_summary(summaries: Sequence[RunSummary]) -> str:
    """Return the mean ± standard deviation over one job's finished seeds, and the other counts."""
    results = [run.result for run in summaries if run.status == "finished" and run.result]
    parts = []
    if results:
        headline = results[0]["headline"]
        for metric in dict.fromkeys([_get_selection_metric(headline), headline]):
            if _get_values(results, metric):
                parts.append(_format_metric(results, metric))
        parts[-1] += f" over {len(results)} seed(s)"
    counts = Counter(run.status for run in summaries if run.status != "finished")
    parts += [f"{count} {status}" for status, count in counts.items()]
    if reused_count := sum(run.reused for run in summaries):
        parts.append(f"{reused_count} already done")
    return ", ".join(parts)


def _get_values(results: Sequence[dict[str, Any]], metric: str) -> list[float]:
    """Return the value of ``metric`` in each result, or no values if a result lacks it."""
    values = [result["metrics"].get(metric) for result in results]
    return [] if None in values else values


def _format_metric(results: Sequence[dict[str, Any]], metric: str) -> str:
    """Return the mean ± standard deviation, and the mean bounds of the interval if there is one."""
    values = _get_values(results, metric)
    number_format = ".4f" if _is_auc(metric) else ".3g"
    spread = f" ± {statistics.stdev(values):{number_format}}" if len(values) > 1 else ""
    text = f"{metric} {statistics.mean(values):{number_format}}{spread}"
    lows = _get_values(results, f"{metric}_low")
    highs = _get_values(results, f"{metric}_high")
    if lows and highs:
        text += f" (95% interval {statistics.mean(lows):.3f} to {statistics.mean(highs):.3f})"
    return text


def format_status_counts(summaries: Sequence[RunSummary]) -> str:
    """Return the number of runs with each status, and an estimate of the training time left."""
    counts = Counter("done" if run.progress == 1 else run.status for run in summaries)
    statuses = dict.fromkeys(["done", "running", "failed", "missing", *counts])
    line = ", ".join(f"{counts[status]} {status}" for status in statuses)
    remaining_runs = [run for run in summaries if run.progress < 1]
    if not remaining_runs:
        return line
    durations: dict[str, list[float]] = defaultdict(list)
    for run in summaries:
        if run.progress and run.status != "diverged":
            for key in _list_estimate_keys(run):
                durations[key].append(run.seconds / run.progress)
    if not durations:
        return f"{line}; no estimate of the time left until a run has started"
    seconds = 0.0
    for run in remaining_runs:
        key = next(key for key in _list_estimate_keys(run) if key in durations)
        seconds += (1 - run.progress) * statistics.mean(durations[key])
    return f"{line}; about {timedelta(seconds=round(seconds))} of training left, one run at a time"


def _list_estimate_keys(run: RunSummary) -> list[str]:
    """Return the prefixes of the title, from the full task, dataset and method to the empty one."""
    words = run.title.split()
    return [" ".join(words[:count]) for count in range(len(words), -1, -1)]
