"""``model=timm/NAME``."""

from typing import Any

from torch import Tensor, nn

from nstorm.errors import InputError
from nstorm.models.pretrained import Preprocessing, PretrainedModel, select_stages


class TimmModel(PretrainedModel):
    """NAME is a directory that timm saved, ``owner/repository`` on the hub, or a timm name."""

    def _read_config(self) -> dict[str, Any]:
        return _resolve_arguments(self._get_timm_name(), self.input_size)

    def _read_preprocessing(self) -> Preprocessing:
        config = _resolve_arguments(self._get_timm_name(), None)["pretrained_cfg"]
        return Preprocessing(max(config["input_size"][1:]), (config["mean"], config["std"]))

    def _create_encoder(self, config: dict[str, Any]) -> nn.Module:
        return _Encoder(config, pretrained=False)

    def _load_encoder(self) -> nn.Module:
        return _Encoder(self._read_config(), pretrained=True)

    def _get_timm_name(self) -> str:
        import timm

        if self.directory:
            return f"local-dir:{self.directory.resolve()}"
        if self.path.count("/") == 1 and not self.path.startswith((".", "/", "~")):
            return f"hf-hub:{self.path}"
        if not timm.is_model(self.path):
            raise InputError(
                f"model={self.name}: {self.path} is neither a directory nor a name in "
                "timm.list_pretrained()"
            )
        return self.path


def _resolve_arguments(name: str, input_size: int | None) -> dict[str, Any]:
    """Return the arguments of ``timm.create_model``, which no longer refer to a config file."""
    from timm.models import resolve_model_input_args

    return resolve_model_input_args(name, {"img_size": input_size})


class _Encoder(nn.Module):
    def __init__(self, arguments: dict[str, Any], *, pretrained: bool) -> None:
        import timm

        super().__init__()
        arguments = arguments | {"pretrained": pretrained, "num_classes": 0}
        self.model: Any = timm.create_model(**arguments)

    def forward(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        if not hasattr(self.model, "forward_intermediates"):
            return self.model(images), []
        indices = select_stages(len(self.model.feature_info))
        features, stages = self.model.forward_intermediates(images, indices=indices)
        return self.model.forward_head(features, pre_logits=True), stages
