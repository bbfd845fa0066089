from pathlib import Path

import numpy as np
import pytest
import torch
from image_inputs import DIRECTORY_DATASET, make_photo, save_image, write_two_classes
from sklearn.metrics import roc_auc_score
from support import TINY_AUC, read_csv, run_command, run_training

from nstorm import InputError
from nstorm.data.images.decode import decode_image
from nstorm.runs.predict import Predictor

TINY_RUN = f"{DIRECTORY_DATASET} {TINY_AUC} trainer.steps=4"


def decode_photos(names):
    images = [decode_image(Path("photos", name), (8, 8)) for name in names]
    return torch.from_numpy(np.stack(images))


def test_command_reproduces_test_auc_and_exports_mirrored_scorer():
    write_two_classes()
    (summary,) = run_training(f"{TINY_RUN} trainer.precision=bf16 task.flip=true task.whiten=true")
    for name in ("damaged.png", "unsupported.jxl"):
        Path("photos/bad", name).write_text("x")
    process = run_command("predict", "run=outputs input=photos output=scores.csv export=scorer.pt2")
    assert "2 of 82 files could not be read" in process.stderr
    assert "Warning" not in process.stderr
    rows = {row["path"].removeprefix("photos/"): row for row in read_csv("scores.csv")}
    assert len(rows) == 82
    for name in ("bad/damaged.png", "bad/unsupported.jxl"):
        assert rows[name]["error"] and not rows[name]["score"]
    names = [row["item"] for row in read_csv(summary.path / "test_scores.csv")]
    scores = [float(rows[name]["score"]) for name in names]
    test_auc = roc_auc_score([name.startswith("bad") for name in names], scores)
    assert test_auc == pytest.approx(summary.result["metrics"]["test_auc"], abs=1e-12)
    images = decode_photos(names)
    exported = torch.export.load("scorer.pt2").module()
    for count in (1, len(names)):
        assert exported(images[:count]).tolist() == pytest.approx(scores[:count], abs=1e-5)
    assert torch.allclose(exported(images), exported(images.flip(2)), rtol=0)


def test_default_scorer_distinguishes_mirror_images():
    write_two_classes()
    (summary,) = run_training(f"{TINY_RUN} method=ada_nstorm")
    scorer = Predictor(summary.path, "cpu").scorer
    images = decode_photos(["bad/é 0.PNG"])
    assert not torch.allclose(scorer(images), scorer(images.flip(2)), rtol=0)


def test_single_10_bit_image_is_scored_with_training_scale():
    for index in range(40):
        values = make_photo(index)[..., 0].astype(np.uint16) + 10 * index
        save_image(f"photos/{'good' if index % 4 else 'bad'}/{index}.png", values)
    (summary,) = run_training(TINY_RUN)
    predictor = Predictor(summary.path)
    for row in read_csv(summary.path / "test_scores.csv"):
        (score,) = predictor.scores([Path("photos", row["item"])])
        assert score == pytest.approx(float(row["score"]), abs=1e-5)
    with pytest.raises(InputError, match="input=missing has no images"):
        predictor.write_scores(Path("missing"), Path("scores.csv"))
