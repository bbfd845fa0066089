import numpy as np
import pytest
import torch
from support import TINY_AUC, make_job, run_steps, run_training

from nstorm.deep.losses import create_losses
from nstorm.tasks.auc.diagnostics import compute_auc_loss, has_collapsed


def test_auc_loss_is_the_margin_loss_at_its_saddle_point():
    logits = torch.randn(1, 16, 1, dtype=torch.float64)
    labels = (torch.arange(16) < 4).double()[:, None]
    scores = logits.sigmoid().flatten()
    auxiliary = torch.stack([scores[:4].mean(), scores[4:].mean()])[None]
    y = 1 - auxiliary[:, :1] + auxiliary[:, 1:]
    losses = create_losses((0.25,), 1.0, rescale=False)
    expected = losses.compute_margin_loss(logits, labels, auxiliary, y) / (16 * 3 / 16)
    assert compute_auc_loss(logits[0], labels, 1.0) == pytest.approx(expected.item())


@pytest.mark.parametrize("keep_inner_step", [True, False])
def test_step_ratio_compares_auc_step_with_inner_step(keep_inner_step):
    overrides = f"method=nstorm {TINY_AUC} method.keep_inner_step={keep_inner_step} method.warmup=0"
    trial, start = run_steps(overrides, 0)
    state = make_job(overrides).method.step(trial, start, 10)
    (row,) = trial.evaluate(state)
    inner_step = state.memory["u"] - start.x
    auc_step = 0.5 * 501 ** (-1 / 3) * state.memory["q"]
    assert row["auc_step_ratio"] == pytest.approx(
        (auc_step.norm() / inner_step.norm()).item(), rel=1e-3
    )
    assert (row["dual"], row["step_size"]) == (state.y.item(), 0.1)


def test_cross_entropy_logs_no_dual_or_step_ratio():
    trial, state = run_steps(f"method=ce {TINY_AUC}", 1)
    (row,) = trial.evaluate(state)
    assert row.keys() & {"auc_loss", "dual", "auc_step_ratio"} == {"auc_loss"}


@pytest.mark.parametrize(
    ("scores", "expected"),
    [([1.0, 1.0], True), ([0.3, 0.3 + 1e-8], True), ([1e-20, 1e-25], False), ([0.5, 0.501], False)],
)
def test_collapse_is_judged_on_the_scale_of_the_logits(scores, expected):
    assert has_collapsed(np.array(scores)) is expected


def test_run_with_constant_scores_ends_as_diverged(caplog):
    """The one step's weight decay scales every weight to nearly zero."""
    (summary,) = run_training(
        f"method=ce {TINY_AUC} trainer.steps=1 task.inner_lr=1e-9 task.inner_weight_decay=1e9"
    )
    assert summary.status == "diverged"
    assert "every test image has the score" in caplog.text
    assert not (summary.path / "model.pt").exists()
