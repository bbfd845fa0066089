"""Compute the frozen features that a network's head receives, and cache them on disk."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import batched
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from nstorm.console import create_progress_bar
from nstorm.data.base import compute_checksum
from nstorm.data.splits import ImageData, Split
from nstorm.errors import InputError
from nstorm.models.base import Model, Scorer, find_head_name
from nstorm.storage.files import open_atomic
from nstorm.storage.integrity import is_intact_archive
from nstorm.storage.tensors import load_tensors

MAX_FEATURE_BYTES = 8 << 30
_HASHED_ROWS_PER_READ = 256


@torch.no_grad()
def extract_features(scorer: Scorer, model: Model, data: ImageData) -> dict[str, Tensor]:
    """Return each split's (N, features) inputs of the last layer of ``scorer``, on the CPU.

    The cache in ``data.cache_directory`` is keyed by the weights and by each image's pixels, so
    only new images are computed.

    Args:
        scorer: The network with its normalisation, in evaluation mode.
        model: The network's settings.
        data: The images.

    Raises:
        InputError: If the last layer is not linear, or the features exceed ``MAX_FEATURE_BYTES``.
    """
    head_name = find_head_name(scorer)
    example = _compute_head_input(scorer, head_name, data.train.images[data.train.rows[:1]])
    if example.ndim != 2:
        raise InputError(
            f"task.probe=true needs a linear last layer, which model={model.name} lacks"
        )
    image_count = sum(map(len, data.splits.values()))
    if image_count * example.nbytes > MAX_FEATURE_BYTES:
        raise InputError(
            f"the features of {image_count:,} images exceed the limit of "
            f"{MAX_FEATURE_BYTES >> 30} GiB; train with task.probe=false"
        )
    batch_size = model.get_scoring_batch_size(data.train.size, scorer.mean.device)
    digests = {name: _hash_images(split) for name, split in data.splits.items()}
    key = _compute_key(scorer, head_name, model)
    path = data.cache_directory and data.cache_directory / f"features_{key}.pt"
    with (
        _open_cache(path, set().union(*digests.values())) as cache,
        create_progress_bar(total=image_count, desc="features") as progress_bar,
    ):
        for name, split in data.splits.items():
            missing = [index for index, digest in enumerate(digests[name]) if digest not in cache]
            progress_bar.update(len(split) - len(missing))
            for indices in batched(missing, batch_size):
                images = split.images[split.rows[list(indices)]]
                features = _compute_head_input(scorer, head_name, images)
                cache.update(zip((digests[name][i] for i in indices), features, strict=True))
                progress_bar.update(len(indices))
    features = torch.stack([cache[digest] for values in digests.values() for digest in values])
    return dict(zip(digests, features.split(list(map(len, digests.values()))), strict=True))


def _compute_head_input(scorer: Scorer, head_name: str, images: np.ndarray) -> Tensor:
    inputs: list[Tensor] = []
    head = scorer.get_submodule(head_name)
    with head.register_forward_pre_hook(lambda _, arguments: inputs.append(arguments[0])):
        scorer(torch.from_numpy(images).to(scorer.mean.device))
    return inputs[0].cpu()


def _compute_key(scorer: nn.Module, head_name: str, model: Model) -> str:
    """Hash what determines the features: the model, and all weights but the head's."""
    weights = [
        value.cpu().numpy()
        for key, value in scorer.state_dict().items()
        if not key.startswith(f"{head_name}.")
    ]
    settings = model.model_dump_json(exclude=model.unhashed | {"step_scale"})
    return compute_checksum(np.array([settings, str(model.revision)]), *weights)


def _hash_images(split: Split) -> list[str]:
    chunks = np.array_split(split.rows, len(split) // _HASHED_ROWS_PER_READ + 1)
    return [compute_checksum(image) for rows in chunks for image in split.images[rows]]


@contextmanager
def _open_cache(path: Path | None, digests: set[str]) -> Iterator[dict[str, Tensor]]:
    """Yield the stored features of ``digests``, and store additions even after an interrupt."""
    cache = {}
    if path and is_intact_archive(path):
        content = load_tensors(path)
        entries = zip(content["digests"], content["features"], strict=True)
        cache = {digest: features for digest, features in entries if digest in digests}
    stored_count = len(cache)
    try:
        yield cache
    finally:
        if path and len(cache) > stored_count:
            with open_atomic(path) as stream:
                torch.save(
                    {"digests": list(cache), "features": torch.stack([*cache.values()])}, stream
                )
