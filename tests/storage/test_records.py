"""Record schemas, and the files of a run directory."""

import numpy as np
import pytest
import torch

from nstorm.storage.checkpoint import Checkpoint
from nstorm.storage.records import CorruptRecordError, RunResult
from nstorm.storage.run_directory import RunDirectory

FORMAT_1_RESULT = {
    "format_version": 1,
    "status": "finished",
    "task": "toy",
    "method": "nstorm",
    "dataset": "none",
    "seed": 0,
    "steps": 5,
    "train_seconds": 0.5,
    "metrics": {"gap": 0.25},
    "headline": "gap",
    "optimum": 0.0,
    "data_label": "none",
    "code": "0123456789",
    "versions": {"nstorm": "0.1.0"},
    "settings": {"trainer.steps": 5},
}


def test_format_1_result_of_built_in_classes_becomes_revision_1():
    migrated = RunResult.parse(FORMAT_1_RESULT).to_dict()
    assert migrated == FORMAT_1_RESULT | {"format_version": 2, "code": "1"}
    external = RunResult.parse(FORMAT_1_RESULT, built_in=False).to_dict()
    assert RunResult.parse(external).code == "0123456789"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": "first"}, "seed"),
        ({"status": "done"}, "status"),
        ({"metrics": {}}, "headline 'gap'"),
        ({"settings": {}}, "trainer.steps"),
        ({"format_version": "1"}, "format_version"),
    ],
)
def test_invalid_result_is_rejected(change, message):
    with pytest.raises(CorruptRecordError, match=message):
        RunResult.parse(FORMAT_1_RESULT | change)


def test_metric_missing_from_a_row_reads_as_nan(tmp_path):
    directory = RunDirectory(tmp_path)
    directory.write_metrics([{"step": 0, "gap": 1.0}, {"step": 1, "error": 3.0, "gap": 2.0}])
    assert directory.metrics_path.read_text() == "step,gap,error\n0,1.0,\n1,2.0,3.0\n"
    np.testing.assert_array_equal(directory.read_metrics()["error"], [np.nan, 3.0])


def test_checkpoint_with_changed_tensor_bytes_is_rejected(tmp_path):
    path = tmp_path / "checkpoint.pt"
    state = {"x": torch.ones(64), "y": None, "memory": {}, "t": 1, "samples": 2, "queries": 3}
    Checkpoint(state=state, trial={}, rows=[{"step": 1}], seconds=0.5).save(path)
    assert Checkpoint.load(path).rows == [{"step": 1}]
    path.write_bytes(path.read_bytes().replace(state["x"].numpy().tobytes(), bytes(256)))
    with pytest.raises(CorruptRecordError, match="CRC"):
        Checkpoint.load(path)
