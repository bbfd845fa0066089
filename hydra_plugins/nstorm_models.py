"""Make ``timm/NAME`` and ``hf/NAME`` options of nstorm's ``model`` group, for any NAME.

Every Hydra program imports this file, so it imports nstorm only inside functions.
"""

import builtins
import re
from typing import Any

from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.object_type import ObjectType
from hydra.plugins.config_source import ConfigResult, ConfigSource
from hydra.plugins.search_path_plugin import SearchPathPlugin
from omegaconf import OmegaConf

_MODEL_PATH = re.compile(r"model/((timm|hf)/(.+))")
_TUNED_PATH = re.compile(r"tuned/own_data/auc_\w+_(timm/.+|hf/.+|dinov2_small)")


class PretrainedModelSource(ConfigSource):
    """Computes ``model/LIBRARY/NAME``, and the ``tuned/own_data`` settings that go with it."""

    @staticmethod
    def scheme() -> str:
        return "nstorm-models"

    def available(self) -> bool:
        return True

    def is_group(self, config_path: str) -> bool:
        return False

    def is_config(self, config_path: str) -> bool:
        return bool(_MODEL_PATH.fullmatch(config_path) or _TUNED_PATH.fullmatch(config_path))

    def list(self, config_path: str, results_filter: ObjectType | None) -> builtins.list[str]:
        return []

    def load_config(self, config_path: str) -> ConfigResult:
        from nstorm.cli.arguments import escape_interpolations

        values: dict[str, Any] = {"defaults": ["/tuned/own_data/base/pretrained@_global_"]}
        if match := _MODEL_PATH.fullmatch(config_path):
            values = {
                "defaults": [f"/model/base/{match[2]}@_here_", "_self_"],
                "name": escape_interpolations(match[1]),
                "path": escape_interpolations(match[3]),
            }
        header = {"package": None if match else "_global_"}
        return ConfigResult(self.provider, self.full_path(), OmegaConf.create(values), header)


class PretrainedModelPlugin(SearchPathPlugin):
    """Adds ``PretrainedModelSource`` to the search path."""

    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        search_path.append("nstorm-models", f"{PretrainedModelSource.scheme()}://")


def _read_image_size(target: str, name: str, path: str) -> int:
    from nstorm.models.pretrained import PretrainedModel

    values = {"_target_": target, "name": name, "path": path, "input_size": 1}
    return PretrainedModel.parse(values, "model").read_preprocessing().size


def _select_if_equal(left: object, right: object, if_equal: object, otherwise: object) -> object:
    return if_equal if left == right else otherwise


OmegaConf.register_new_resolver("nstorm.image_size", _read_image_size, replace=True)
OmegaConf.register_new_resolver("nstorm.if_equal", _select_if_equal, replace=True)
