"""Statistics over the seeds of a group."""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from nstorm.metrics import compute_interval
from nstorm.report.groups import Group

SLOPE_FIT_START = 0.02
"""The fraction of a run's steps after which a convergence rate is fitted."""


class Estimate(NamedTuple):
    """A value and its 95% confidence interval."""

    value: float
    low: float
    high: float


def compute_moments(values: np.ndarray) -> tuple[float | None, float | None]:
    """Return the mean and sample standard deviation, each None if there are too few values."""
    mean = float(values.mean()) if len(values) else None
    return mean, float(values.std(ddof=1)) if len(values) > 1 else None


def compute_seed_difference(group: Group, baseline: Group, metric: str) -> Estimate | None:
    """Return the mean of ``group`` minus ``baseline`` over their shared seeds, with a t interval.

    Returns None if they share fewer than two seeds.
    """
    baseline_values = baseline.get_values_by_seed(metric)
    differences = [
        value - baseline_values[seed]
        for seed, value in group.get_values_by_seed(metric).items()
        if seed in baseline_values
    ]
    mean, std = compute_moments(np.array(differences))
    if mean is None or std is None:
        return None
    margin = float(stdtrit(len(differences) - 1, 0.975) * std / np.sqrt(len(differences)))
    return Estimate(mean, mean - margin, mean + margin)


def compute_bootstrap_auc(group: Group, baseline: Group | None = None) -> Estimate | None:
    """Return the mean test AUC, minus that of ``baseline``, with an interval over test images.

    All runs on one test set use the same resamples, so the difference is paired. Returns None if a
    run has no complete ``bootstrap.csv``.
    """
    groups = [group] if baseline is None else [group, baseline]
    resamples: list[list[np.ndarray]] = [
        [run.stored.tables.get("bootstrap", {}).get("test_auc", np.empty(0)) for run in member.runs]
        for member in groups
    ]
    lengths = {len(values) for member in resamples for values in member}
    if not all(resamples) or len(lengths) > 1 or 0 in lengths:
        return None
    value = group.get_values("test_auc").mean()
    means = np.mean(resamples[0], axis=0)
    if baseline is not None:
        value -= baseline.get_values("test_auc").mean()
        means -= np.mean(resamples[1], axis=0)
    return Estimate(float(value), *compute_interval(means))


def get_initial_gap(group: Group) -> float | None:
    """Return the mean gap at step 0, or None if that was not recorded or is not positive."""
    curves = group.get_curves("step", "gap")
    if curves is None:
        return None
    step, gap = curves[:, :, 0].mean(axis=1)
    return float(gap) if step == 0 and 0 < gap < np.inf else None


def compute_cost_to_gap(group: Group, cost: str, target_gap: float) -> float | None:
    """Return the column ``cost`` at the first evaluation with a mean gap of at most ``target_gap``.

    Returns None if the mean gap never reaches the target.
    """
    curves = group.get_curves(cost, "gap")
    if curves is None:
        return None
    costs, gaps = curves.mean(axis=1)
    return next(map(float, costs[gaps <= target_gap]), None)


def fit_slope(group: Group) -> float | None:
    """Return the log-log slope of ``mean_grad_norm`` against the step, by least squares.

    Returns None if fewer than two positive values were recorded after ``SLOPE_FIT_START``.
    """
    curves = group.get_curves("step", "mean_grad_norm")
    if curves is None:
        return None
    steps, norms = curves.mean(axis=1)
    mask = (steps >= SLOPE_FIT_START * steps[-1]) & (steps > 0) & (norms > 0)
    if mask.sum() < 2:
        return None
    return float(np.polyfit(np.log(steps[mask]), np.log(norms[mask]), deg=1)[0])
