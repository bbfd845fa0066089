"""Reference optima, and convergence with the shipped settings."""

import numpy as np
import pytest
import torch
from scipy.special import entr
from support import ROOT, assert_close, read_csv, run_steps, run_training

FRENCH_DIRECTORY = ROOT.parent / "shared/data/french"
PORTFOLIO = "task=portfolio dataset=synthetic trainer.steps=5000"


def test_erratum_6_toy_has_a_line_of_stationary_points():
    overrides = "task=toy task.sigma=0 method=nstorm method.lam=1"
    trial, state = run_steps(f"{overrides} method.gamma=0.06", 1500)
    assert_close(trial.exact(state.x)[1], [[0.0]], 0)
    assert trial.evaluate(state)[0]["gap"] < 0.02
    assert_close(state.memory["u"], 2 * state.memory["x"])
    trial, state = run_steps(f"{overrides} method.gamma=0.07", 1500)
    assert_close(trial.exact(state.x)[1], [[0.0]], 0)
    assert trial.evaluate(state)[0]["gap"] > 100


@pytest.mark.skipif(not FRENCH_DIRECTORY.is_dir(), reason="needs the French returns")
@pytest.mark.parametrize(
    ("overrides", "expected_optimum"),
    [
        ("dataset.region=Europe", 0.71339132),
        ("dataset.region=japan", 1.07870435),
        ("task.periods=4", 0.71591545),
    ],
)
def test_portfolio_optimum_matches_known_value(overrides, expected_optimum):
    trial, _ = run_steps(f"task=portfolio data_dir={FRENCH_DIRECTORY} {overrides}", 0)
    assert trial.optimum == pytest.approx(expected_optimum, abs=1e-8)
    assert trial.reference.certificate < 1e-7


def test_portfolio_optimum_with_many_assets_has_small_frank_wolfe_gap():
    trial, _ = run_steps("task=portfolio dataset=synthetic dataset.assets=150", 0)
    gradient = trial.exact(trial.tensor(trial.reference.x)[None])[1][0].numpy()
    assert gradient @ trial.reference.x - gradient.min() < 2e-6


@pytest.mark.parametrize(
    ("overrides", "max_relative_gap"),
    [
        (f"{PORTFOLIO} method=nstorm", 0.03),
        (f"{PORTFOLIO} task.periods=4 method=ada_nstorm", 0.03),
        ("task=policy_evaluation method=nstorm", 0.005),
        ("task=policy_evaluation method=ada_nstorm", 0.005),
        ("task=mean_variance method=ascgd", 0.3),
        ("task=mean_variance method=csvrg", 1e-9),
        ("task=mean_variance method=sc_scsg", 0.3),
    ],
)
def test_default_settings_reduce_gap(overrides, max_relative_gap):
    (summary,) = run_training(f"{overrides} trainer.evaluations=2")
    first_row, *_, last_row = read_csv(summary.path / "metrics.csv")
    assert -1e-9 < float(last_row["gap"]) < max_relative_gap * float(first_row["gap"])


def test_nstorm_attains_theoretical_rate_on_pl():
    (summary,) = run_training("task=pl method=nstorm")
    rows = [row for row in read_csv(summary.path / "metrics.csv") if int(row["step"]) >= 500]
    log_steps = np.log([float(row["step"]) for row in rows])
    log_norms = np.log([float(row["mean_grad_norm"]) for row in rows])
    slope, _ = np.polyfit(log_steps, log_norms, 1)
    assert slope < -1 / 3


def test_sne_separates_digit_classes():
    trial, state = run_steps("task=sne method=sc_scsg", 1500)
    assert np.exp(entr(trial.p.numpy()).sum(0)) == pytest.approx(30)
    points = state.x.view(2, -1).T
    classes = np.array(trial.classes)
    nearest_indices = torch.cdist(points, points).fill_diagonal_(np.inf).argmin(1)
    assert (classes[nearest_indices] == classes).mean() > 0.65
