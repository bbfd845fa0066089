"""The columns ``u_error``, ``v_error``, ``w_error`` and ``y_error`` of ``metrics.csv``."""

import pytest
from stepping import advance_job
from support import make_job, read_csv, run_steps, run_training

ESTIMATE_COLUMNS = ["u_error", "v_error", "w_error"]


@pytest.mark.parametrize(
    ("overrides", "expected_columns"),
    [
        ("task=toy method=scgda", [*ESTIMATE_COLUMNS, "y_error"]),
        ("task=mean_variance method=sc_scsg", ["u_error", "v_error"]),
    ],
)
def test_error_columns_are_logged_after_step_zero(overrides, expected_columns):
    (summary,) = run_training(f"{overrides} trainer.steps=5")
    first_row, *_, last_row = read_csv(summary.path / "metrics.csv")
    assert [column for column in ESTIMATE_COLUMNS if first_row.get(column)] == []
    errors = {column: float(last_row[column]) for column in last_row if column.endswith("_error")}
    assert sorted(errors) == expected_columns
    assert all(error > 0 for error in errors.values())


def test_estimates_are_compared_at_point_before_update():
    job = make_job("task=toy method=pdsca")
    trial, previous_state = advance_job(job, 4)
    state = job.method.step(trial, previous_state, 5)
    (row,) = trial.evaluate(state)
    x = previous_state.x.item()
    y = previous_state.y.item()
    u = state.memory["u"].item()
    w = 2 * u - y + trial.draw_outer(5)[0, 1].item()
    assert row["u_error"] == pytest.approx((u - 2 * x) ** 2)
    assert row["v_error"] == pytest.approx((state.memory["v"].item() - (4 * y - 16 * x)) ** 2)
    assert row["w_error"] == pytest.approx((w - (4 * x - y)) ** 2)
    assert row["y_error"] == pytest.approx((state.y.item() - 4 * state.x.item()) ** 2)


@pytest.mark.parametrize(
    ("overrides", "step_count"),
    [
        ("task=toy task.sigma=0 method=nstorm", 10),
        ("task=pl task.sigma=0 method=ada_nstorm", 10),
        ("task=mean_variance method=csvrg method.epoch_steps=3", 4),
        ("task=portfolio dataset=synthetic method=csvrg method.epoch_steps=3", 4),
        ("task=policy_evaluation task.states=9 task.features=4 task.robust=false method=csvrg", 1),
        ("task=sne task.points=12 task.perplexity=4 method=csvrg", 1),
    ],
)
def test_errors_are_zero_for_noiseless_storm_and_full_snapshot(overrides, step_count):
    trial, state = run_steps(overrides, step_count)
    (row,) = trial.evaluate(state)
    assert row["u_error"] + row["v_error"] + row.get("w_error", 0) < 1e-20
