"""``train_seconds`` excludes compilation."""

import pytest
from support import read_csv, run_training

from nstorm.runs import loop
from nstorm.runs.timer import TrainingTimer
from nstorm.tasks.toy import ToyTrial


@pytest.mark.parametrize("steps", [3, 20])
def test_train_seconds_excludes_slow_first_steps(monkeypatch, steps):
    durations = []

    def advance_clock(_, state):
        durations.append({1: 40.0, 2: 9.0}.get(state.t, 1.0))

    monkeypatch.setattr(loop, "perf_counter", lambda: sum(durations))
    monkeypatch.setattr(ToyTrial, "observe", advance_clock)
    run, _ = run_training(f"task=toy trainer.steps={steps} seeds=[0,1]")
    assert len(durations) == steps
    assert run.result["train_seconds"] == steps / 2
    for row in read_csv(run.path / "metrics.csv"):
        assert float(row["seconds"]) == int(row["step"]) / 2


def test_warmup_step_with_more_queries_keeps_its_duration():
    timer = TrainingTimer()
    timer.add_warmup_step(seconds=30.0, query_count=1000)
    timer.add_warmup_step(seconds=1.0, query_count=10)
    assert timer.total_seconds == 31.0
