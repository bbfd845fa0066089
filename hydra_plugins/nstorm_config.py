"""What nstorm's ``conf/config.yaml`` needs from Hydra beyond YAML files.

Every Hydra program imports this file, so it imports nstorm only inside functions.
"""

import builtins
import os.path

from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.object_type import ObjectType
from hydra.plugins.config_source import ConfigResult, ConfigSource
from hydra.plugins.search_path_plugin import SearchPathPlugin
from omegaconf import OmegaConf

_GROUP_PREFIX = "tuned/inherited/"


class InheritedSettingsSource(ConfigSource):
    """Computes ``tuned/inherited/TASK:DATASET:METHOD``: the tuned settings of its parents."""

    @staticmethod
    def scheme() -> str:
        return "nstorm"

    def available(self) -> bool:
        return True

    def is_group(self, config_path: str) -> bool:
        return False

    def is_config(self, config_path: str) -> bool:
        return config_path.startswith(_GROUP_PREFIX)

    def list(self, config_path: str, results_filter: ObjectType | None) -> builtins.list[str]:
        return []

    def load_config(self, config_path: str) -> ConfigResult:
        from nstorm.cli.inheritance import load_inherited_settings

        choices = config_path.removeprefix(_GROUP_PREFIX).split(":")
        config = OmegaConf.create(load_inherited_settings(*choices))
        return ConfigResult(self.provider, self.full_path(), config, {"package": "_global_"})


class InheritedSettingsPlugin(SearchPathPlugin):
    """Adds ``InheritedSettingsSource`` to the search path."""

    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        search_path.append("nstorm", f"{InheritedSettingsSource.scheme()}://")


def _expand_user(path: object) -> str:
    return os.path.expanduser(str(path))  # noqa: PTH111  Path's version raises on "~name".


OmegaConf.register_new_resolver("nstorm.expand_user", _expand_user, replace=True)
