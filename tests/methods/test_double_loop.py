import formulas
import literal
import pytest
import torch
from stepping import advance_job
from support import assert_close, make_job

from nstorm.library.method import resolve_method


@pytest.mark.parametrize(
    ("overrides", "set_size"),
    [
        ("method=csvrg method.pairs=2", 30),
        ("method=sc_scsg method.pairs=1 method.epsilon=0.1", 10),
        ("method=sc_scsg method.pairs=3 method.epsilon=0.1", 10),
    ],
)
def test_iterate_and_query_count_match_reference_implementation(overrides, set_size):
    task = "task=mean_variance dataset.days=30 dataset.assets=3"
    job = make_job(f"{task} method.scale=0.3 {overrides}")
    trial, state = advance_job(job, 25)
    parameters = job.method.resolve_parameters(30, 30)
    assert parameters.inner_set_size == set_size
    assert parameters.epoch_steps < 12
    terms = formulas.build_mean_variance_terms(trial)
    expected_x, query_count = literal.run_double_loop(*terms, trial, job.method, 25)
    assert_close(state.x[0], expected_x)
    assert state.queries == query_count


def test_random_snapshot_is_an_iterate_of_previous_epoch():
    job = make_job(
        "task=mean_variance method=sc_scsg method.random_snapshot=true method.epoch_steps=4"
    )
    trial, state = advance_job(job, 0)
    iterates = []
    chosen_indices = set()
    for t in range(60):
        state = job.method.step(trial, state, 60)
        if t and t % 4 == 0:
            matches = [torch.equal(x, state.memory["anchor"]) for x in iterates[-4:]]
            chosen_indices.add(matches.index(True))
        iterates.append(state.x)
    assert chosen_indices == {0, 1, 2, 3}


def test_erratum_8_step_size_is_maximum_of_both_terms():
    method = resolve_method("sc_scsg", {"pairs": 1, "scale": 1, "epsilon": 1 / 1024})
    parameters = method.resolve_parameters(10**5, 10**5)
    assert parameters.eta == pytest.approx(max(1e5**-0.4, 1024**-0.4))
    assert parameters[:4] == (1024, 1024, 16, 64)
