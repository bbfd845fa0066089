from pathlib import Path

import numpy as np
import pytest
import torch
from image_inputs import (
    DIRECTORY_DATASET,
    make_photo,
    save_image,
    save_timm_model,
    write_photos,
    write_two_classes,
)
from support import DEVICE, make_job, read_csv, run_steps, run_training, run_until_interrupted

from nstorm import InputError
from nstorm.runs.predict import Predictor
from nstorm.tasks.auc import features
from nstorm.tasks.auc.evaluation import Evaluator

PROBE = "model=timm/model trainer.device=cpu dataset=folder dataset.path=photos"


@pytest.fixture(autouse=True)
def write_model():
    save_timm_model("model")


def write_manifest(*, has_signal):
    """Each of 80 patients has four similar images, and one label."""
    generator = np.random.default_rng(0)
    lines = ["file,sick,patient"]
    for index in range(320):
        patient = index // 4
        pixels = 0.6 * make_photo(patient) + 0.1 * make_photo(1000 + index)
        pixels += generator.uniform(0, 20, pixels.shape) + 55 * has_signal * (patient % 3 == 0)
        save_image(f"scans/{index}.png", pixels.astype(np.uint8))
        lines.append(f"scans/{index}.png,{int(patient % 3 == 0)},{patient}")
    Path("labels.csv").write_text("\n".join(lines))
    return "model=timm/model dataset=manifest dataset.path=labels.csv dataset.label_column=sick"


def test_manifest_goes_to_thresholded_predictions():
    (summary,) = run_training(f"{write_manifest(has_signal=True)} trainer.device=cpu")
    metrics = summary.result["metrics"]
    assert (summary.result["steps"], summary.result["selection"]) == (0, "cross_validation")
    assert 0.9 < metrics["val_auc_low"] <= metrics["val_auc"] <= metrics["val_auc_high"]
    Predictor(summary.path).write_scores(Path("scans"), Path("scores.csv"))
    predictions = {row["path"]: int(row["prediction"]) for row in read_csv("scores.csv")}
    test_rows = read_csv(summary.path / "test_scores.csv")
    assert np.mean([predictions[row["item"]] == int(row["label"]) for row in test_rows]) > 0.8


def test_arbitrary_patient_labels_give_chance_auc():
    """The tolerances are 2.5 standard errors, for 64 and 16 patients. Leakage gives 1."""
    (summary,) = run_training(f"{write_manifest(has_signal=False)} trainer.device=cpu")
    assert summary.result["metrics"]["val_auc"] == pytest.approx(0.5, abs=0.2)
    assert summary.result["metrics"]["test_auc"] == pytest.approx(0.5, abs=0.38)


def test_cache_computes_only_new_images_and_follows_the_weights(monkeypatch):
    write_two_classes()
    compute = features._compute_head_input
    counts = []

    def count_images(scorer, head_name, images):
        counts.append(len(images))
        return compute(scorer, head_name, images)

    def count_computed_images():
        counts.clear()
        run_steps(PROBE, 0)
        return sum(counts[1:])  # The first call measures the features' length.

    monkeypatch.setattr(features, "_compute_head_input", count_images)
    assert count_computed_images() == 80
    write_photos("photos/good", 3, start=60)
    assert count_computed_images() == 3
    next(Path("data").rglob("features_*.pt")).write_text("truncated")
    assert count_computed_images() == 83
    save_timm_model("model")
    assert count_computed_images() == 83


@pytest.mark.parametrize(("separation", "keeps_probe"), [(0.0, True), (5.0, False)])
def test_fine_tuning_is_kept_only_with_validation_gain(monkeypatch, separation, keeps_probe):
    def compute_scores(evaluator, theta):
        labels = {name: evaluator.data.splits[name].labels for name in ("val", "test")}
        return [
            {
                name: (np.sin(np.arange(len(y))) + separation * y + 2) / 9
                for name, y in labels.items()
            }
        ]

    monkeypatch.setattr(Evaluator, "compute_scores", compute_scores)
    write_two_classes()
    (summary,) = run_training(f"{PROBE} dataset.val_share=0.5 trainer.steps=1")
    assert (summary.result["metrics"]["chosen_epoch"] == 0) == keeps_probe
    landmarks = Predictor(summary.path).scorer.network.head.landmarks
    assert len(landmarks) == (64 if keeps_probe else 24)  # With or without the validation images.


def test_fine_tuning_is_automatic_only_on_gpu():
    write_two_classes()
    (summary,) = run_training(f"{PROBE} dataset.val_share=0.5 trainer.device={DEVICE}")
    assert summary.status == "finished"
    assert (summary.result["steps"] > 0) == (DEVICE != "cpu")


def test_fine_tuning_resumes_exactly_and_keeps_batch_norm_statistics():
    write_two_classes()
    overrides = f"{PROBE} method=nstorm trainer.steps=3 task.batch_size=8 dataset.val_share=0"
    (expected,) = run_training(f"{overrides} output_dir=whole")
    run_until_interrupted(overrides, 2)
    (resumed,) = run_training(overrides)
    assert resumed.result["metrics"] == expected.result["metrics"]
    initial = make_job(overrides).model.build().encoder.model
    trained = make_job(f"model=trained model.run={resumed.path}").model.build().encoder.model
    assert torch.equal(trained.bn1.running_mean, initial.bn1.running_mean)
    assert not torch.equal(trained.bn1.weight, initial.bn1.weight)


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ("", "auto"),
        ("method=nstorm", True),
        ("trainer.epochs=3", True),
        ("task.fine_tune=false", False),
    ],
)
def test_method_or_budget_asks_for_fine_tuning(overrides, expected):
    assert make_job(f"dataset=folder dataset.path=x {overrides}").task.fine_tune == expected


def test_unsuitable_settings_are_refused(monkeypatch):
    write_two_classes()
    with pytest.raises(InputError, match="linear last layer"):
        run_training(f"{DIRECTORY_DATASET} task.probe=true")
    with pytest.raises(InputError, match=r"mirror_scores=true needs task\.probe=false"):
        make_job(f"{PROBE} task.mirror_scores=true")
    monkeypatch.setattr(features, "MAX_FEATURE_BYTES", 1000)
    with pytest.raises(InputError, match="features of 80 images exceed"):
        run_training(PROBE)
