"""The package works when it is installed from a wheel or from git."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_package_trains_and_reports(source):
    pip = [sys.executable, "-m", "pip", "-q"]
    offline = ["--no-deps", "--no-index", "--no-build-isolation"]
    for name in ("nstorm", "conf", "hydra_plugins"):
        shutil.copytree(ROOT / name, f"source/{name}", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, "source")
    if source == "wheel":
        subprocess.run([*pip, "wheel", *offline, "./source"], check=True)
        (package,) = Path().glob("*.whl")
    else:
        git = "git init -q && git add -A && git -c user.name=t -c user.email=t commit -qm t"
        subprocess.run(git, shell=True, cwd="source", check=True)
        package = f"git+{Path('source').resolve().as_uri()}"
    subprocess.run([*pip, "install", *offline, "--target", "site", package], check=True)
    env = os.environ | {"PYTHONPATH": str(Path("site").resolve())}
    print_config_directory = [
        sys.executable,
        "-c",
        "from nstorm.config.presets import CONFIG_DIRECTORY as path; print(path)",
    ]
    assert "site/nstorm/conf" in subprocess.check_output(print_config_directory, env=env, text=True)
    subprocess.run(
        ["site/bin/nstorm-train", "-m", "trainer.steps=2", "seeds=[0]", "wandb.mode=disabled"],
        env=env,
        check=True,
    )
    subprocess.run(["site/bin/nstorm-report"], env=env, check=True)
    assert "ADA-NSTORM" in Path("outputs/report/index.html").read_text()
