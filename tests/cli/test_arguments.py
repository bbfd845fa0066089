"""Paths and names reach a job as they were typed."""

import subprocess
import sys
from pathlib import Path

import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser
from hypothesis import given
from hypothesis import strategies as st
from omegaconf import OmegaConf
from support import ROOT, read_results, run_main

from nstorm import InputError
from nstorm.cli.arguments import escape_interpolations, quote_overrides
from nstorm.cli.grids import expand_grids

TOY = ["task=toy", "trainer.steps=2", "seeds=[0]"]


def parse_values(override, *flags):
    """Return the value of ``override`` in each job of the command."""
    parser = OverridesParser.create()
    quoted = quote_overrides([override, *flags])[:1]
    values = [parser.parse_override(job[0]).value() for job in expand_grids(parser, [{}], quoted)]
    return OmegaConf.to_container(OmegaConf.create(values), resolve=True)


@pytest.mark.parametrize("key", ["output_dir", "dataset.path", "dataset.positive", "label"])
@pytest.mark.parametrize(
    "text",
    [
        "2027_01_07",
        "0.10",
        "True",
        "1e3",
        "NULL",
        "Bob's returns, 2020.csv",
        "a$b",
        "a${b",
        "é (1)",
    ],
)
def test_text_setting_is_as_typed(key, text):
    assert parse_values(f"{key}={text}") == [text]


@given(st.text("a1., '\"\\()[]{}=:#~$é", max_size=12))
def test_arbitrary_path_is_as_typed(suffix):
    text = f"x{suffix}".replace("${", "$")
    assert parse_values(f"dataset.path={text}") == [text]


@given(st.text("a\\${}", max_size=10))
def test_escaped_text_resolves_to_itself(text):
    assert OmegaConf.create({"key": escape_interpolations(text)}).key == text


@pytest.mark.parametrize(
    ("override", "expected"),
    [
        ("dataset.positive=[défaut, 1.10,'a,b',Bob's]", [["défaut", "1.10", "a,b", "Bob's"]]),
        ("dataset.positive=[1,2],007", [["1", "2"], "007"]),
        ("dataset.positive=range(2)", [0, 1]),
        ("dataset.positive=null", [None]),
        ("dataset.columns=[7203,BRK.B]", [["7203", "BRK.B"]]),
        ("dataset.label_column=True", ["True"]),
        ("dataset.path=[old] a.csv", ["[old] a.csv"]),
        ("dataset.path='a, b.csv'", ["a, b.csv"]),
        ("output_dir=0.10,é", ["0.10", "é"]),
        ("output_dir=${oc.env:NSTORM_UNSET,runs}/a", ["runs/a"]),
        ("+names.nstorm=Ours (v2)", ["Ours (v2)"]),
        ("+task.weights=[0.5,1]", [[0.5, 1]]),
        ("+task.city=Zürich", ["Zürich"]),
        ("method.gamma=0.10,1e-3", [0.1, 0.001]),
    ],
)
def test_sweep_values(override, expected):
    assert parse_values(override, "-m") == expected


def test_comma_in_sweep_is_resolved_by_existing_files_or_refused():
    with pytest.raises(InputError, match="one value or a sweep"):
        parse_values("dataset.path=Bob's returns, 2020.csv", "-m")
    Path("a,b").touch()
    assert parse_values("dataset.path=a,b", "-m") == ["a,b"]
    Path("a").touch()
    Path("b").touch()
    with pytest.raises(InputError, match="one value or a sweep"):
        parse_values("dataset.path=a,b", "experiment=portfolio")


@pytest.mark.parametrize("flags", [[], ["-m"], ["-m", "hydra/sweeper=basic"]])
def test_home_directory_is_expanded_everywhere(flags, monkeypatch):
    monkeypatch.setenv("HOME", str(Path("home").resolve()))
    run_main([*flags, *TOY, "output_dir=~/2027_01_07"])
    assert len(read_results("home/2027_01_07")) == 1
    assert [path.name for path in Path().iterdir()] == ["home"]


def run_make(*arguments):
    """Run a target with this interpreter's commands, and without installing anything."""
    Path("bin").mkdir(exist_ok=True)
    script = Path("bin/nstorm-train")
    script.write_text(f'#!/bin/sh\nexec "{sys.executable}" "{ROOT}/scripts/train.py" "$@"\n')
    script.chmod(0o755)
    command = ["make", "-s", "-f", ROOT / "Makefile", "BIN=bin", "READY=bin", "-o", "bin"]
    return subprocess.check_output([*command, *arguments], text=True)


def test_make_passes_directories_as_typed():
    name = 'a$b, ${c} "Bob\'s" `d` $(e)'
    overrides = "ARGS=method=scgda seeds=0 trainer.steps=2 wandb.mode=disabled"
    run_make("policy-evaluation", f"OUTPUT_DIR={name}", overrides)
    assert len(read_results(name)) == 1
    assert {path.name for path in Path().iterdir()} == {"bin", name}


def test_make_status_accepts_slurm_arguments():
    overrides = "ARGS=hydra/launcher=slurm hydra.launcher.partition=gpu task.sigma=0 method=scgda"
    output = run_make("status", "EXPERIMENTS=toy", overrides)
    assert "== toy: 0 done, 0 running, 0 failed, 3 missing" in output
    assert not Path("outputs").exists()
