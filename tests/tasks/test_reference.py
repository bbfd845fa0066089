import numpy as np
import pandas as pd
import pytest
from support import run_steps

from nstorm.tasks import reference


def build_portfolio_trial(percent, overrides=""):
    pd.DataFrame(percent).add_prefix("asset_").to_csv("returns.csv")
    dataset = "dataset=returns dataset.path=returns.csv dataset.units=percent dataset.prices=false"
    return run_steps(f"task=portfolio {dataset} {overrides}", 0)[0]


@pytest.mark.parametrize("overrides", ["", "task.periods=3 task.mu=0.05", "task.risk=0"])
def test_cone_program_agrees_with_slsqp(overrides, monkeypatch):
    percent = np.random.default_rng(0).normal(0.05, 1, (90, 12))
    expected = build_portfolio_trial(percent, overrides).reference
    monkeypatch.setattr(reference, "minimize_on_simplex", lambda *_: None)
    actual = build_portfolio_trial(percent, overrides).reference
    assert abs(actual.value - expected.value) <= actual.certificate + expected.certificate + 1e-12
    assert actual.certificate < 1e-6
    np.testing.assert_allclose(actual.x, expected.x, atol=1e-3)


def test_dense_optimum_does_not_run_slsqp_on_many_variables(monkeypatch):
    sizes = []
    minimize = reference.minimize

    def record_size(function, start, **options):
        sizes.append(len(start))
        return minimize(function, start, **options)

    monkeypatch.setattr(reference, "minimize", record_size)
    trial = build_portfolio_trial(np.random.default_rng(0).normal(0.05, 1, (160, 300)))
    optimum = trial.reference
    assert max(sizes) <= 100 < (optimum.x > 1e-6).sum()
    gradient = trial.exact(trial.tensor(optimum.x)[None])[1][0].numpy()
    assert gradient @ optimum.x - gradient.min() < 1e-3
    assert optimum.certificate < 1e-6


def test_optimum_with_zero_variance_is_certified():
    noise = np.random.default_rng(0).normal(0, 1, (50, 2))
    trial = build_portfolio_trial(np.c_[0.1 + noise[:, 0], 0.3 - noise[:, 0], noise[:, 1]])
    assert trial.optimum == pytest.approx(-0.2, abs=1e-6)
    np.testing.assert_allclose(trial.reference.x, [0.5, 0.5, 0], atol=1e-5)
