"""The presets in ``conf/``, and how the command line combines with them."""

import sys
from collections import Counter
from functools import cache
from pathlib import Path
from unittest import mock

import pytest
import yaml
from hydra import compose, initialize_config_dir
from hydra.core.override_parser.overrides_parser import OverridesParser
from support import ROOT, TINY_AUC, make_job, read_results, run_main, run_training

from nstorm import InputError
from nstorm.cli.grids import expand_grids
from nstorm.cli.train import register_backbones
from nstorm.config.presets import CONFIG_DIRECTORY, list_presets, load_preset


@cache
def compose_hydra_config(override):
    with initialize_config_dir(str(CONFIG_DIRECTORY), version_base="1.3"):
        return compose("config", [override], return_hydra_config=True).hydra


def list_jobs(experiment, *arguments):
    sweeper = compose_hydra_config(f"experiment={experiment}").sweeper
    grids = [{**(sweeper.params or {}), **grid} for grid in sweeper.grids or [{}]]
    arguments = [f"experiment={experiment}", *arguments]
    return expand_grids(OverridesParser.create(), grids, arguments, is_search=bool(sweeper.trials))


@pytest.mark.parametrize("experiment", list_presets("experiment"))
def test_experiment_composes(experiment):
    tested_overrides = set()
    for overrides in list_jobs(experiment):
        if not tested_overrides.issuperset(overrides):
            tested_overrides.update(overrides)
            assert make_job(" ".join(text for text in overrides if "(" not in text)).method.name
    assert tested_overrides


@pytest.mark.parametrize("name", list_presets("dataset"))
def test_dataset_option_composes(name):
    tasks = {"none": "toy"} | dict.fromkeys(("french", "returns", "synthetic"), "portfolio")
    preset = load_preset("dataset", name)
    values = preset.get("dataset", preset)
    mandatory = " ".join(f"dataset.{key}=x" for key in values if values[key] == "???")
    dataset = make_job(f"task={tasks.get(name, 'auc')} dataset={name} {mandatory}").dataset
    assert dataset.label == "cifar10-0.1-proxy" if name == "proxy" else dataset.name == name


def test_model_options_compose():
    (run,) = run_training(f"{TINY_AUC} trainer.steps=1")
    for name in list_presets("model"):
        overrides = f"model.run={run.path}" if name == "trained" else ""
        assert make_job(f"model={name} {overrides}").model.name == name


def test_torchvision_model_becomes_option_with_its_image_size():
    pytest.importorskip("torchvision")
    register_backbones(["model=resnet20,inception_v3"])
    assert make_job("model=inception_v3").model.image_size == 299


@pytest.mark.parametrize("task", list_presets("task"))
def test_tuned_settings_compose(task):
    methods = list_presets(f"tuned/{task}")
    assert {"scgd", "scgda", "pdsca", "nstorm", "ada_nstorm"} <= set(methods)
    overrides = "task.robust=false" if task == "policy_evaluation" else ""
    for method in methods:
        assert make_job(f"task={task} method={method} {overrides}").method.name == method


def test_command_line_narrows_preset():
    assert len(list_jobs("table1")) == 80
    assert len(list_jobs("table1", "dataset=digits")) == 20
    assert len(list_jobs("ablations")) == 48
    assert len(list_jobs("ablations", "method=nstorm")) == 24
    assert len(list_jobs("scsg", "task=sne")) * 4 == len(list_jobs("scsg"))
    assert make_job("experiment=portfolio dataset.region=japan task.periods=4").task.periods == 4
    assert make_job("task=toy method=nstorm method.gamma=0.123").method.gamma == 0.123


def test_table1_tuning_gives_methods_equal_budgets():
    counts = Counter(
        text for job in list_jobs("table1_tuning") for text in job if text.startswith("method=")
    )
    assert list(counts.values()) == [3] * 5


def test_swept_values_select_only_their_own_grids():
    assert list_jobs("ablations", "method=nstorm,ada_nstorm") == list_jobs("ablations")
    tasks = "task=mean_variance,mean_variance/large,policy_evaluation,sne"
    assert list_jobs("scsg", tasks) == list_jobs("scsg")
    with pytest.raises(InputError, match="method=pdsca fits no grid"):
        list_jobs("ablations", "method=nstorm,pdsca")


def test_new_value_joins_grids_without_settings_for_its_group():
    grids = [{"method": "a", "task": "x"}, {"method": "b", "method.m": "1,2"}]
    jobs = expand_grids(OverridesParser.create(), grids, ["method=b,new"])
    expected = [("method=new", "task=x"), ("method=b", "method.m=1"), ("method=b", "method.m=2")]
    assert jobs == expected


@pytest.mark.parametrize("search_path", ["--config-dir my_conf", "hydra.searchpath=[my_conf]"])
def test_method_variant_inherits_tuned_settings(search_path):
    files = {
        "method/copy": "defaults: [nstorm, _self_]\nname: copy",
        "method/child": "defaults: [copy, _self_]\nname: child\ngamma: 0.0123",
        "method/grandchild": "defaults: [child, _self_]\nname: grandchild",
        "tuned/toy/child": "# @package _global_\nmethod: {c1: 0.25}",
    }
    for name, text in files.items():
        path = Path(f"my_conf/{name}.yaml")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    run_main(f"-m {search_path} task=toy trainer.steps=2 seeds=0 method=nstorm,copy,grandchild")
    settings = {
        result["settings"].pop("method.name"): result["settings"] for result in read_results()
    }
    assert settings["nstorm"]["method.gamma"] != load_preset("method", "nstorm")["gamma"]
    assert settings["copy"] == settings["nstorm"]
    assert settings["grandchild"] == settings["nstorm"] | {
        "method.gamma": 0.0123,
        "method.c1": 0.25,
    }


def test_settings_for_dataset_override_those_for_task_and_are_inherited():
    expected = load_preset("tuned/by_dataset/portfolio_french", "pdsca")["method"]["gamma"]
    assert make_job("task=portfolio method=pdsca").method.gamma == expected
    assert make_job("task=portfolio method=pdsca dataset=synthetic").method.gamma != expected
    Path("my_conf/method").mkdir(parents=True)
    Path("my_conf/method/copy.yaml").write_text("defaults: [pdsca, _self_]\nname: copy")
    with initialize_config_dir(str(CONFIG_DIRECTORY), version_base="1.3"):
        overrides = [f"hydra.searchpath=[{Path('my_conf').resolve()}]", "task=portfolio"]
        with mock.patch.object(sys, "argv", ["nstorm-train", *overrides]):
            assert compose("config", [*overrides, "method=copy"]).method.gamma == expected


def test_slurm_preset():
    config = compose_hydra_config("hydra/launcher=slurm")
    assert config.launcher._target_.endswith("SlurmLauncher")
    assert config.sweeper.split_seeds is None
    assert config.launcher.gpus_per_node == 1
    assert config.launcher.max_num_timeout > 0


@pytest.mark.parametrize("bound", ["min", "max"])
def test_wandb_sweep_file_composes(bound):
    sweep = yaml.safe_load((ROOT / "scripts/wandb_sweep.yaml").read_text())
    assert (ROOT / sweep["program"]).is_file()
    assert sweep["command"][-1] == "${args_no_hyphens}"
    overrides = [text for text in sweep["command"] if not text.startswith("$")]
    overrides += [f"{key}={values[bound]}" for key, values in sweep["parameters"].items()]
    assert make_job(" ".join(overrides)).method.tau == sweep["parameters"]["method.tau"][bound]
