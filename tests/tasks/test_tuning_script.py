import importlib.util
import shutil
from pathlib import Path

import pytest
import yaml
from stepping import advance_job
from support import ROOT, SINGLE_LOOP, make_job

from nstorm.library.method import resolve_method


@pytest.fixture
def tune():
    """The script as a module that writes to a copy of ``conf/tuned/toy``."""
    spec = importlib.util.spec_from_file_location("tune", ROOT / "scripts/tune.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.CONFIG_DIRECTORY = Path()
    shutil.copytree(ROOT / "conf/tuned/toy", "tuned/toy")
    return module


def read_tuned_settings():
    paths = Path("tuned/toy").iterdir()
    return {path.stem: yaml.safe_load(path.read_text())["method"] for path in paths}


def test_losses_equal_those_of_separate_runs(tune):
    job = make_job("task=toy method=pdsca trainer.steps=20 seeds=[3,4]")
    settings = [{"gamma": 0.01}, {"v_weight": 1}, {"v_weight": 0.1}, {"gamma": 1e300}]
    methods = [resolve_method(job.method, values) for values in settings]
    *losses, diverged_loss = tune.compute_losses(job, methods)
    assert diverged_loss == float("inf")
    for method, loss in zip(methods[:-1], losses, strict=True):
        trial, state = advance_job(job, 20, method=method)
        assert loss == pytest.approx(trial.measure(state)["gap"].mean().item(), rel=1e-12)


def test_settings_are_written_for_selected_methods(tune):
    shipped_settings = read_tuned_settings()
    tune.main(["toy/pdsca", "toy/scgda", "--trials=8", "trainer.steps=5"])
    settings = read_tuned_settings()
    changed_names = {name for name in SINGLE_LOOP if settings[name] != shipped_settings[name]}
    assert changed_names == {"pdsca", "scgda"}
    assert [name for name in settings if "v_weight" in settings[name]] == ["pdsca"]


def test_range_is_widened_around_best_point_within_limits(tune):
    ranges = {"gamma": (0.1, 10), "m": (1, 100), "v_weight": (0.01, 0.5)}
    point = {"gamma": 0.11, "m": 10, "v_weight": 0.5}
    assert tune.find_edge_settings(ranges, point) == ["gamma", "v_weight"]
    widened = tune.widen_ranges(ranges, point)
    assert widened == {"gamma": (0.11 / 5, 10), "m": (1, 100), "v_weight": (0.01, 0.999)}
    assert tune.find_edge_settings(widened, point) == []


@pytest.mark.parametrize(
    ("overrides", "expected_keys"),
    [
        ("task=sne method=ada_nstorm", {"gamma", "m", "c1", "tau", "rho"}),
        ("task=pl method=nstorm", {"gamma", "lam", "m", "c1", "c2"}),
        ("task=pl method=pdsca", {"gamma", "lam", "m", "c1", "v_weight"}),
        ("task=dro method=adam", {"lr", "beta1", "beta2", "eps"}),
        ("task=sne method=csvrg", {"scale", "pairs"}),
        ("task=sne method=sc_scsg", {"scale", "pairs", "epsilon"}),
    ],
)
def test_search_omits_settings_without_effect(tune, overrides, expected_keys):
    assert set(tune.list_searched_settings(make_job(overrides))) == expected_keys
