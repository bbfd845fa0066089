"""The version of a run's code."""

import importlib
import itertools
import sys
from pathlib import Path

import pytest

from nstorm.config.settings import Settings
from nstorm.runs.identity import compute_code_version

SOURCE = """
from nstorm.config.settings import Settings
from my_constants import SCALE

class Custom(Settings):
    def describe(self, x=0):
        return f"{x * SCALE!r:>4} {'é'}"
"""


@pytest.fixture
def get_version(monkeypatch):
    """Return a function from the source of an external class to its code version."""
    indices = itertools.count()

    def import_source(source=SOURCE, constants="SCALE = 1"):
        directory = Path(f"version_{next(indices)}").resolve()
        directory.mkdir()
        (directory / "my_settings.py").write_text(source, encoding="utf-8")
        (directory / "my_constants.py").write_text(constants)
        monkeypatch.syspath_prepend(directory)
        try:
            return compute_code_version({"method": importlib.import_module("my_settings").Custom()})
        finally:
            del sys.modules["my_settings"], sys.modules["my_constants"]

    return import_source


def create_built_in_class(base, **attributes):
    return type("BuiltIn", (base,), {"__module__": "nstorm.errors", **attributes})


def test_built_in_version_counts_revisions_of_all_bases():
    base = create_built_in_class(Settings, revision=2)
    assert compute_code_version({"task": create_built_in_class(Settings)()}) == "1"
    assert compute_code_version({"task": create_built_in_class(base)()}) == "task=2"
    revised = create_built_in_class(base, revision=2)
    assert compute_code_version({"method": Settings(), "task": revised()}) == "task=3"


def test_external_version_ignores_comments_docstrings_and_layout(get_version):
    reworded = SOURCE.replace(
        "(self, x=0):", '(\nself,\nx=0,\n):  # Comment.\n        "Docstring."'
    )
    assert get_version(f'"""Docstring."""\n{reworded}') == get_version()


def test_external_version_follows_code_and_imported_modules(get_version):
    edits = [{}, {"source": SOURCE.replace("x=0", "x=False")}, {"constants": "SCALE = 2"}]
    assert len({get_version(**edit) for edit in edits}) == len(edits)


def test_external_version_is_stable(get_version):
    """Python 3.11 to 3.15 give this hash. A change would retrain users' finished runs."""
    assert get_version() == "method=1+6f59a03060"
