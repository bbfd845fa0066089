"""Let a method's YAML file inherit the tuned settings of the methods that it extends."""

import sys
from collections.abc import Sequence
from typing import Any

from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.plugins.config_source import ConfigSource
from omegaconf import OmegaConf


def load_inherited_settings(task: str, dataset: str, method: str) -> dict[str, Any]:
    """Return the settings, tuned for ``task`` and ``dataset``, of the parents of ``method``.

    Keys that the method's own file sets are left out, so that its values take precedence.
    """
    groups = [f"tuned/{task}", f"tuned/by_dataset/{task}_{dataset}"]
    return _collect_inherited_settings(_list_sources(), groups, method)


def _collect_inherited_settings(
    sources: Sequence[ConfigSource], groups: Sequence[str], method: str
) -> dict[str, Any]:
    values = _load_config(sources, f"method/{method}")
    settings = OmegaConf.create()
    for entry in values.pop("defaults", []):
        if isinstance(entry, str) and entry != "_self_":
            parent = entry.partition("@")[0].removeprefix("/method/").removesuffix(".yaml")
            settings.merge_with(
                _collect_inherited_settings(sources, groups, parent),
                *(_load_config(sources, f"{group}/{parent}") for group in groups),
            )
    inherited = _to_dict(settings)
    for key in values.keys() & inherited.get("method", {}).keys():
        del inherited["method"][key]
    return inherited


def _list_sources() -> list[ConfigSource]:
    """Return Hydra's config sources. Its loader leaves out those of ``hydra.searchpath``."""
    sources = list(GlobalHydra.instance().config_loader().get_sources())
    file_source_type = next(type(source) for source in sources if source.scheme() == "file")
    for argument in sys.argv[1:]:
        if argument.startswith("hydra.searchpath="):
            paths = OverridesParser.create().parse_overrides([argument])[0].value()
            for path in paths if isinstance(paths, list) else []:
                if not path.startswith("pkg://"):
                    sources.append(file_source_type("hydra.searchpath", path))
    return sources


def _load_config(sources: Sequence[ConfigSource], config_path: str) -> dict[str, Any]:
    for source in sources:
        if source.is_config(config_path):
            return _to_dict(source.load_config(config_path).config)
    return {}


def _to_dict(config: Any) -> Any:
    return OmegaConf.to_container(config, resolve=False)
