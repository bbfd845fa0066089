"""Read ``conf/`` without Hydra, so that the library and the command line share their defaults."""

from pathlib import Path
from typing import Any

import yaml

from nstorm.errors import InputError

_PACKAGE = Path(__file__).resolve().parents[1]
CONFIG_DIRECTORY = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"


def list_presets(group: str) -> list[str]:
    """Return the sorted option names of the config group ``group``."""
    return sorted(path.stem for path in (CONFIG_DIRECTORY / group).glob("*.yaml"))


def load_preset(group: str, name: str) -> dict[str, Any]:
    """Return the option ``name`` of ``group``, merged over the files of ``group`` that it extends.

    Raises:
        InputError: If ``group`` has no such option.
    """
    if name not in list_presets(group):
        raise InputError(f"unknown {group} {name!r}; choose from {', '.join(list_presets(group))}")
    return _load_with_defaults(CONFIG_DIRECTORY / group, name)


def _load_with_defaults(directory: Path, name: str) -> dict[str, Any]:
    values = yaml.safe_load((directory / f"{name}.yaml").read_text(encoding="utf-8"))
    inherited_values: dict[str, Any] = {}
    for parent in values.pop("defaults", []):
        if isinstance(parent, str) and parent != "_self_":
            inherited_values |= _load_with_defaults(directory, parent.removesuffix("@_here_"))
    return inherited_values | values
