import pytest
import torch
from stepping import advance_job
from support import make_job

from nstorm.library.method import resolve_method
from nstorm.methods import SingleLoop
from nstorm.methods.stacking import PER_RUN_SETTINGS, get_stacking_key, stack_methods

SETTINGS = [
    {},
    {"gamma": 0.02, "lam": 0.05, "m": 7, "eta_power": 0.5, "beta_power": 0.4, "c1": 3, "c2": 0.2},
    {"beta": 0.7, "alpha": 0.3, "tau": 0.8, "rho": 0.1, "lower_bound": 0.05, "upper_bound": 0.3},
    {"gamma": 1e308},
]


@pytest.mark.parametrize(
    "overrides",
    [
        "task=toy method=nstorm method.schedule=cosine",
        "task=pl method=ada_nstorm method.generator=adabound",
        "task=pl method=ada_nstorm method.generator=adabelief",
        "task=portfolio dataset=synthetic task.periods=3 method=ada_nstorm",
        "task=portfolio dataset=synthetic method=pdsca",
        "task=mean_variance method=ascgd",
        "task=policy_evaluation task.states=9 task.features=5 method=nstorm",
        "task=sne task.points=11 task.perplexity=4 method=nstorm",
    ],
)
def test_stacked_runs_equal_separate_runs_bit_for_bit(overrides):
    job = make_job(overrides)
    methods = [resolve_method(job.method, settings) for settings in SETTINGS]
    if job.method.v_weight < 1:
        methods.append(resolve_method(job.method, {"v_weight": 0.01}))
    seeds = [0, 1, 2]
    stacked_method = stack_methods([method for method in methods for _ in seeds])
    _, stacked_state = advance_job(job, 20, seeds * len(methods), stacked_method)
    for index, method in enumerate(methods):
        _, state = advance_job(job, 20, seeds, method)
        rows = slice(index * len(seeds), (index + 1) * len(seeds))
        expected = {"x": state.x, **state.memory}
        actual = {"x": stacked_state.x, **stacked_state.memory}
        actual = {key: tensor[rows] for key, tensor in actual.items()}
        torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)
        assert (stacked_state.samples, stacked_state.queries) == (state.samples, state.queries)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("adam", {"lr": 0.03, "beta1": 0.5, "beta2": 0.9, "eps": 0.1}),
        ("sc_scsg", {"scale": 0.00123}),
    ],
)
def test_declared_per_run_settings_stack_bit_for_bit(name, settings):
    job = make_job(f"task=portfolio dataset=synthetic method={name}")
    assert set(settings) == set(job.method.per_run_settings)
    methods = [job.method, resolve_method(job.method, settings)]
    _, stacked_state = advance_job(job, 20, [0, 0], stack_methods(methods))
    expected = torch.cat([advance_job(job, 20, [0], method)[1].x for method in methods])
    assert torch.equal(stacked_state.x, expected)
    assert not torch.equal(*expected)


def test_settings_table_covers_every_per_run_setting():
    assert {"v_weight"}.union(*SETTINGS) == PER_RUN_SETTINGS


@pytest.mark.parametrize(
    "settings", [{"v_weight": 0.5}, {"generator": "adam"}, {"schedule": "step"}, {"warmup": 0.1}]
)
def test_methods_with_different_structure_cannot_be_stacked(settings):
    with pytest.raises(ValueError, match="differ only in"):
        stack_methods([resolve_method("nstorm"), resolve_method("nstorm", settings)])


def test_subclass_is_stacked_only_with_equal_settings():
    class Subclass(SingleLoop):
        pass

    method = Subclass.parse(resolve_method("nstorm").model_dump())
    assert stack_methods([method, method]) is method
    assert get_stacking_key(method) != get_stacking_key(resolve_method(method, {"gamma": 0.5}))
