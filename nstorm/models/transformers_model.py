"""``model=hf/NAME``. Code from a model's repository is never run."""

import inspect
from typing import Any

from torch import Tensor, nn

from nstorm.errors import InputError
from nstorm.models.pretrained import Preprocessing, PretrainedModel, select_stages

# A config file can otherwise name an attention kernel to download.
_MODEL_OPTIONS: dict[str, Any] = {
    "trust_remote_code": False,
    "attn_implementation": "eager",
    "dtype": "float32",
}


class TransformersModel(PretrainedModel):
    """NAME is a directory that transformers saved, or ``owner/repository`` on the hub."""

    def _read_config(self) -> dict[str, Any]:
        from transformers import AutoConfig

        return AutoConfig.from_pretrained(self._get_source(), trust_remote_code=False).to_dict()

    def _read_preprocessing(self) -> Preprocessing:
        from transformers import AutoImageProcessor

        processor = AutoImageProcessor.from_pretrained(self._get_source(), trust_remote_code=False)
        size = processor.crop_size if processor.do_center_crop else processor.size
        side = size.get("height") or size.get("shortest_edge")
        if not processor.do_normalize:
            return Preprocessing(side, ((0,) * 3, (1,) * 3))
        return Preprocessing(side, (processor.image_mean, processor.image_std))

    def _create_encoder(self, config: dict[str, Any]) -> nn.Module:
        from transformers import AutoConfig, AutoModel

        return _Encoder(AutoModel.from_config(AutoConfig.for_model(**config), **_MODEL_OPTIONS))

    def _load_encoder(self) -> nn.Module:
        from transformers import AutoModel

        model, report = AutoModel.from_pretrained(
            self._get_source(), output_loading_info=True, **_MODEL_OPTIONS
        )
        if model.main_input_name != "pixel_values" or hasattr(model.config, "mask_ratio"):
            raise InputError(
                f"model={self.name} is a {type(model).__name__}, which does not encode whole "
                "images alone; use a vision encoder, or its model=timm/NAME version"
            )
        for key, value in model.state_dict().items():
            if key not in report["missing_keys"] or key.endswith("num_batches_tracked"):
                continue
            if not key.startswith("pooler."):
                raise InputError(f"the weights of model={self.name} lack {key}")
            value.zero_()  # It is unused, but random values would change the feature cache's key.
        return _Encoder(model)

    def _get_source(self) -> str:
        return str(self.directory or self.path)


class _Encoder(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        self._options = {"output_hidden_states": True}
        if "interpolate_pos_encoding" in inspect.signature(model.forward).parameters:
            self._options["interpolate_pos_encoding"] = True

    def forward(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        output = self.model(pixel_values=images, **self._options)
        last = output.last_hidden_state
        _, *all_stages = output.hidden_states
        stages = [all_stages[index] for index in select_stages(len(all_stages))]
        # Token sequences are (N, tokens, C), with any class token first.
        embedding = last[:, 0] if last.ndim == 3 else last.mean((2, 3))
        return embedding, [stage.mT if stage.ndim == 3 else stage for stage in stages]
