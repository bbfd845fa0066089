"""Run or validate the examples in the documentation."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from hydra import compose, initialize_config_dir
from hydra.core.override_parser.overrides_parser import OverridesParser
from support import ROOT

from nstorm.cli.arguments import quote_overrides
from nstorm.cli.compose import compose_job
from nstorm.cli.grids import expand_grids
from nstorm.config.presets import CONFIG_DIRECTORY

PAGES = [ROOT / "README.md", ROOT / "outputs/README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```', re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name
)
def test_fenced_examples_run(page):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    namespace = {}
    for language, title, text in BLOCK.findall(page.read_text()):
        if title:
            Path(title).parent.mkdir(parents=True, exist_ok=True)
            Path(title).write_text(text)
        elif language == "python":
            exec(text, namespace)
        else:
            subprocess.run(["bash", "-ec", text], check=True, env=os.environ | {"PATH": path})


def test_indented_commands_are_valid():
    """They need the reader's own files or hours of training, so they are composed and validated."""
    text = "\n".join(page.read_text() for page in PAGES)
    commands = re.findall(r"^    nstorm-(\w+) (.*)", text, re.MULTILINE)
    assert len(commands) > 10
    for name, line in commands:
        arguments = [word for word in shlex.split(line, comments=True) if "=" in word]
        # torchvision's other names become options only on a real command line.
        arguments = [word.replace("efficientnet_b0", "resnet18") for word in arguments]
        if name == "train":
            # A search space has no first value, so its settings keep their defaults.
            arguments = [word for word in arguments if "interval(" not in word]
            arguments = quote_overrides(["-m", *arguments])[1:]
            compose_job(*expand_grids(OverridesParser.create(), [{}], arguments)[0])
        else:
            with initialize_config_dir(str(CONFIG_DIRECTORY), version_base="1.3"):
                compose(name, quote_overrides(arguments))
    targets = set(re.findall(r"(?:^    |`)make ([\w-]+)", text, re.MULTILINE))
    subprocess.run(["make", "-n", *targets], cwd=ROOT, check=True, stdout=subprocess.DEVNULL)


def test_link_targets_exist():
    for page in PAGES:
        for target in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
