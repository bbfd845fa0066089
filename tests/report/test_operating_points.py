import base64
import io
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from report_support import create_options, load_groups, write_auc_run

from nstorm.data.splits import Split
from nstorm.report.build import build_report
from nstorm.report.names import FileNamer
from nstorm.report.operating_points import build_operating_points
from nstorm.tasks.auc.results import summarise_run
from nstorm.tasks.auc.selection import Selection

SCORES = np.array([0.9, 0.4, 0.1, 0.8, 0.6, 0.5, 0.3, 0.2])
NAMES = ["hit", "near miss", "<b>miss</b>", "worst", "007", "borderline", "low", "lowest"]


def write_run_with_threshold(seed, val, threshold):
    images = np.broadcast_to((255 * SCORES).astype(np.uint8)[:, None, None, None], (8, 4, 4, 3))
    test = Split(images, np.arange(8), np.arange(8) < 3, NAMES)
    row = {"epoch": 1, "val_auc": val, "test_auc": 0.5}
    selection = Selection(row, {}, SCORES, np.array([threshold - 0.01]), np.array([False]))
    metrics, tables = summarise_run([row], selection, test, 0.2)
    directory = write_auc_run("ce", seed, task_false_positive_rate=0.2)
    result = json.loads((directory / "result.json").read_text())
    (directory / "result.json").write_text(json.dumps(result | {"metrics": metrics}))
    for name, text in tables.items():
        (directory / name).write_text(text)


def test_best_run_gives_confusion_matrix_partial_auc_and_worst_errors():
    write_run_with_threshold(seed=0, val=0.6, threshold=0.95)
    write_run_with_threshold(seed=1, val=0.7, threshold=0.5)
    (point,) = build_operating_points(load_groups(), FileNamer())
    (record,) = point.table.records
    counts = ("true_positives", "false_negatives", "false_positives", "true_negatives")
    assert [record[key] for key in ("seed", *counts)] == [1, 1, 2, 3, 2]
    assert record["partial_auc"] == pytest.approx((1 + (0.2 / 3 - 0.02) / (0.2 - 0.02)) / 2)
    expected_items = ["worst", "007", "borderline", "<b>miss</b>", "near miss"]
    assert [error["item"] for error in point.errors] == expected_items
    thumbnail = Image.open(io.BytesIO(base64.b64decode(point.errors[0]["thumbnail"])))
    assert np.asarray(thumbnail).mean() == pytest.approx(255 * 0.8, abs=2)


def test_page_shows_thumbnails_and_escapes_file_names():
    write_run_with_threshold(seed=0, val=0.7, threshold=0.5)
    page = build_report(Path("outputs"), Path("report"), create_options()).page.read_text()
    assert page.count("data:image/jpeg") == 5
    assert "&lt;b&gt;miss&lt;/b&gt;" in page and "<b>miss" not in page


def test_runs_without_threshold_have_no_operating_point():
    write_auc_run("ce")
    assert not list(build_operating_points(load_groups(), FileNamer()))
