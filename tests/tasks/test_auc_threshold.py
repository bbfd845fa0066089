from pathlib import Path

import numpy as np
import pytest
import torch
from image_inputs import (
    DIRECTORY_DATASET,
    extract_release_fixture,
    load_directory,
    write_two_classes,
)
from support import TINY_AUC, read_csv, run_steps, run_training, run_until_interrupted

from nstorm.runs.predict import Predictor
from nstorm.tasks.auc.threshold import choose_threshold

TINY_RUN = f"{DIRECTORY_DATASET} {TINY_AUC} trainer.steps=4"


@pytest.mark.parametrize(("negative_count", "expected_rate"), [(19, 0.05), (99, 0.05), (9, 0.1)])
def test_threshold_has_the_target_rate_on_new_negatives(negative_count, expected_rate):
    samples = np.random.default_rng(0).random((2000, negative_count))
    thresholds = [choose_threshold(scores, scores < 0, 0.05) for scores in samples]
    assert 1 - np.mean(thresholds) == pytest.approx(expected_rate, abs=0.004)


def test_threshold_ignores_positives_and_excludes_tied_negatives():
    scores = np.r_[np.full(40, 0.5), 0.9]
    assert 0.5 < choose_threshold(scores, scores > 0.6, 0.05) < 0.500001
    assert choose_threshold(scores, scores > 0, 0.05) is None


def test_threshold_comes_from_validation_and_is_applied_in_scores():
    write_two_classes()
    (summary,) = run_training(f"{TINY_RUN} task.false_positive_rate=0.3")
    threshold = summary.result["metrics"]["threshold"]
    Predictor(summary.path).write_scores(Path("photos"), Path("scores.csv"))
    rows = {row["path"].removeprefix("photos/"): row for row in read_csv("scores.csv")}
    assert list(rows["bad/é 0.PNG"]) == ["path", "score", "error", "prediction"]
    for row in rows.values():
        assert row["prediction"] == str(int(float(row["score"]) >= threshold))
    validation = load_directory().val
    scores = sorted(
        float(rows[item]["score"]) for item in validation.subset(~validation.labels).list_item_ids()
    )
    assert len(scores) == 9
    assert threshold == pytest.approx(scores[-3], abs=1e-6)


def test_run_without_validation_set_has_no_threshold():
    write_two_classes()
    (summary,) = run_training(f"{TINY_RUN} dataset.val_share=0")
    assert summary.result["metrics"]["threshold"] is None


def test_release_0_1_0_model_leaves_prediction_empty(caplog):
    extract_release_fixture()
    Predictor(Path("resnet20")).write_scores(Path("photos"), Path("scores.csv"))
    assert all(row["score"] and not row["prediction"] for row in read_csv("scores.csv"))
    assert "no threshold" in caplog.text


def test_best_epoch_of_checkpoint_without_threshold_gets_one():
    overrides = f"method=ce {TINY_AUC} dataset.imratio=0.4 trainer.steps=4"
    run_until_interrupted(overrides, 3)
    (path,) = Path("outputs").glob("*/*/checkpoint.pt")
    checkpoint = torch.load(path)
    trial, _ = run_steps(overrides, 0)
    scorer = trial.evaluator.scorers[0]
    scores = {name: trial.evaluator.score_split(scorer, name) for name in ("val", "test")}
    checkpoint["trial"]["chosen"] = {
        "row": {"epoch": 0.0, "val_auc": 1.0, "test_auc": 0.5},
        "weights": scorer.state_dict(),
        "scores": torch.from_numpy(scores["test"]),
    }
    torch.save(checkpoint, path)
    (summary,) = run_training(f"{overrides} trainer.device=cpu")
    expected = choose_threshold(scores["val"], trial.evaluator.data.val.labels, 0.05)
    assert summary.result["metrics"]["threshold"] == pytest.approx(expected, abs=1e-6)
