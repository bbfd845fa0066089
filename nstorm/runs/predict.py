"""Score new images with the model whose AUC a run reported, or export that model."""

import copy
import io
import logging
from collections.abc import Iterator
from itertools import batched
from pathlib import Path

import numpy as np
import torch

from nstorm import hardware
from nstorm.console import create_progress_bar
from nstorm.data.images.decode import decode_image, map_in_threads
from nstorm.data.images.listing import list_image_files
from nstorm.errors import InputError
from nstorm.kernels.dispatch import select_backend
from nstorm.models.saved import load_model_record
from nstorm.storage.files import format_csv, looks_like_formula, write_atomic
from nstorm.storage.records import RunResult
from nstorm.storage.run_directory import RunDirectory

logger = logging.getLogger(__name__)


class Predictor:
    """A finished run's model, with the preprocessing that it was trained with.

    Args:
        run: A run directory, or a directory of runs to take the best from by validation AUC.
        device: ``auto``, ``cpu`` or a CUDA device.

    Attributes:
        threshold: The lowest score that is predicted positive, or None if the run chose none.

    Raises:
        InputError: If ``run`` holds no finished run, runs on different data, or a damaged model.
    """

    def __init__(self, run: Path, device: str = "auto") -> None:
        record = load_model_record(_select_run(run) / "model.pt")
        self.device = hardware.choose_device(device)
        self.size = record.size
        self.threshold = record.threshold
        self.intensity_scale = record.intensity_scale
        model = record.model.parse_model()
        self._batch_size = model.get_scoring_batch_size(self.size, self.device)
        network = select_backend(model.architecture())
        try:
            self.scorer = record.create_scorer(network)
        except RuntimeError as error:
            raise InputError(f"run={run} does not fit {record.model.family}: {error}") from None
        self.scorer.to(self.device).eval()
        hardware.configure_malloc()

    @torch.no_grad()
    def scores(self, paths: list[Path]) -> Iterator[float | InputError]:
        """Yield each file's score, or the error that prevented decoding it."""
        for batch in batched(map_in_threads(self._decode, paths), self._batch_size):
            images = [item for item in batch if isinstance(item, np.ndarray)]
            scores = iter(self._score_images(images) if images else [])
            yield from (item if isinstance(item, InputError) else next(scores) for item in batch)

    def write_scores(self, source: Path, output: Path) -> None:
        """Write the CSV ``output`` with a ``path,score,error,prediction`` row for each image.

        Raises:
            InputError: If ``source``, a file or a directory, has no readable image.
        """
        if source.is_dir():
            paths = [source / name for name in list_image_files(source)]
        else:
            paths = [source] if source.is_file() else []
        if not paths:
            raise InputError(f"input={source} has no images")
        results = create_progress_bar(iterable=self.scores(paths), total=len(paths))
        rows: list[tuple[str, float | str, str, int | str]] = []
        for path, result in zip(paths, results, strict=True):
            # Unlike format_csv's escape, this prefix leaves the path usable.
            name = f"./{path}" if looks_like_formula(str(path)) else str(path)
            if isinstance(result, InputError):
                rows.append((name, "", str(result), ""))
            else:
                prediction = "" if self.threshold is None else int(result >= self.threshold)
                rows.append((name, result, "", prediction))
        write_atomic(output, format_csv(["path", "score", "error", "prediction"], rows))
        error_count = sum(bool(error) for _, _, error, _ in rows)
        if error_count == len(rows):
            raise InputError(f"none of the files could be read; see {output}")
        if error_count:
            logger.warning(
                "%d of %d files could not be read; see the error column", error_count, len(rows)
            )
        if self.threshold is None:
            logger.warning(
                "The prediction column is empty, because the run has no threshold. Train it again "
                "with force=true and a validation set"
            )

    def export(self, path: Path) -> None:
        """Write a ``torch.export`` program from uint8 (N, H, W, 3) images to scores, for any N."""
        example = torch.zeros(2, *self.size, 3, dtype=torch.uint8)
        scorer = copy.deepcopy(self.scorer).cpu()
        for parameter in scorer.parameters():
            # torch.export.save prints a spurious warning for channels-last weights.
            parameter.data = parameter.data.contiguous()
        dynamic_shapes = [{0: torch.export.Dim.DYNAMIC}]
        program = torch.export.export(scorer, (example,), dynamic_shapes=dynamic_shapes)
        buffer = io.BytesIO()
        torch.export.save(program, buffer)
        write_atomic(path, buffer.getvalue())

    def _decode(self, path: Path) -> np.ndarray | InputError:
        try:
            return decode_image(path, self.size, self.intensity_scale)
        except InputError as error:
            return error

    def _score_images(self, images: list[np.ndarray]) -> list[float]:
        return self.scorer(torch.from_numpy(np.stack(images)).to(self.device)).tolist()


def _select_run(root: Path) -> Path:
    """Return the finished run at or under ``root`` that has the best validation AUC."""
    results = {}
    for model_path in sorted(root.rglob("model.pt")):
        if any(part.startswith(".") for part in model_path.relative_to(root).parts):
            continue
        result = RunDirectory(model_path.parent).read_record(RunResult)
        if result and result.status == "finished":
            results[model_path.parent] = result
    if not results:
        raise InputError(f"run={root} is not a finished run of task=auc, and holds none")
    data_keys = {
        (result.settings["dataset.checksum"], result.data_label, result.to_dict().get("positive"))
        for result in results.values()
    }
    if len(data_keys) > 1:
        raise InputError(f"the runs under run={root} used different data; name one run directory")
    best_path = max(results, key=lambda path: results[path].metrics.get("val_auc") or 0)
    if len(results) > 1:
        logger.info("Using %s, the best of %d runs by validation AUC", best_path, len(results))
    return best_path
