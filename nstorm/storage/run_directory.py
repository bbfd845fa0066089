"""Read and write the files of a run directory. This module does not import torch."""

import json
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from nstorm.errors import InputError
from nstorm.storage.files import format_csv, write_atomic
from nstorm.storage.records import CorruptRecordError, Record, RunInfo, RunResult, TrackingState

_FILE_NAMES: dict[type[Record], str] = {
    RunInfo: "run.json",
    RunResult: "result.json",
    TrackingState: "wandb.json",
}
_EXPERIMENT_PREFIX = "experiment."


class RunDirectory:
    """The directory of one run, at ``path``. It need not exist yet."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.checkpoint_path = path / "checkpoint.pt"
        self.metrics_path = path / "metrics.csv"

    def read_record[R: Record](self, schema: type[R]) -> R | None:
        """Return the record of type ``schema``, migrated, or None if it is missing or corrupt.

        Raises:
            InputError: If a later release wrote the record.
        """
        path = self.path / _FILE_NAMES[schema]
        try:
            content = json.loads(path.read_bytes())
        except (FileNotFoundError, NotADirectoryError, ValueError):
            return None
        is_format_1 = isinstance(content, dict) and content.get("format_version") == 1
        try:
            return schema.parse(content, built_in=is_format_1 and self._has_built_in_targets())
        except CorruptRecordError:
            return None
        except InputError as error:
            raise InputError(f"{path}: {error}") from None

    def _has_built_in_targets(self) -> bool:
        """Return False if ``config.yaml`` names a class from outside the package."""
        try:
            config = yaml.safe_load((self.path / "config.yaml").read_bytes())
            targets = [config[group]["_target_"] for group in ("method", "task", "dataset")]
            if config["task"]["name"] == "auc":  # Other tasks ignore the model.
                targets.append(config["model"]["_target_"])
        except (OSError, yaml.YAMLError, KeyError, TypeError):
            return True
        return all(str(target).startswith("nstorm.") for target in targets)

    def write_record(self, record: Record) -> None:
        """Replace the JSON file of ``record`` atomically."""
        text = json.dumps(record.to_dict(), indent=1, allow_nan=False)
        write_atomic(self.path / _FILE_NAMES[type(record)], text + "\n")

    def delete_record(self, schema: type[Record]) -> None:
        """Delete the JSON file of type ``schema``, if it exists."""
        (self.path / _FILE_NAMES[schema]).unlink(missing_ok=True)

    def write_config(self, config: Mapping[str, Any]) -> None:
        """Replace ``config.yaml`` atomically."""
        text = yaml.safe_dump(config, sort_keys=False, allow_unicode=True)
        write_atomic(self.path / "config.yaml", text)

    def read_metrics(self) -> dict[str, np.ndarray]:
        """Return the columns of ``metrics.csv`` by name. An empty cell is NaN.

        Raises:
            OSError: If the file cannot be read.
            ValueError: If it is not a table of numbers.
        """
        header, *lines = self.metrics_path.read_text(encoding="utf-8").splitlines()
        table = np.array([[cell or "nan" for cell in line.split(",")] for line in lines], float)
        return dict(zip(header.split(","), table.T, strict=True))

    def write_metrics(self, rows: Sequence[Mapping[str, float]]) -> None:
        """Replace ``metrics.csv`` atomically. A metric that a row lacks is an empty cell."""
        if rows:
            columns = list(dict.fromkeys(key for row in rows for key in row))
            cells = [[row.get(column, "") for column in columns] for row in rows]
            write_atomic(self.metrics_path, format_csv(columns, cells))

    def append_log(self, *messages: str) -> None:
        """Append ``messages`` to ``train.log``, each with a timestamp."""
        timestamp = time.strftime("%F %T")
        with (self.path / "train.log").open("a", encoding="utf-8", errors="replace") as stream:
            stream.writelines(f"{timestamp} {message}\n" for message in messages)

    def add_experiment(self, label: str | None) -> None:
        """Mark the run as part of the experiment ``label``. A run can be part of several."""
        if label and self.path.is_dir() and label not in self.list_experiments():
            (self.path / f"{_EXPERIMENT_PREFIX}{label}").touch()

    def list_experiments(self) -> set[str]:
        """Return the labels of the experiments that the run is part of."""
        markers = self.path.glob(f"{_EXPERIMENT_PREFIX}*")
        return {marker.name.removeprefix(_EXPERIMENT_PREFIX) for marker in markers}
