import shutil
from pathlib import Path

import pytest
import torch
from image_inputs import DIRECTORY_DATASET, extract_release_fixture, write_two_classes
from support import TINY_AUC, make_job, read_csv, run_steps, run_training
from torch import nn

from nstorm import InputError
from nstorm.models.base import Model
from nstorm.models.saved import load_model_record
from nstorm.runs.predict import Predictor

TINY_RUN = f"{DIRECTORY_DATASET} {TINY_AUC} trainer.steps=2"


class LinearModel(Model):
    def architecture(self):
        return nn.Sequential(nn.Flatten(), nn.Linear(3 * 8 * 8, 1))


def assert_predictor_reproduces_test_scores(run_directory):
    rows = read_csv(run_directory / "test_scores.csv")
    scores = Predictor(run_directory).scores([Path("photos", row["item"]) for row in rows])
    assert list(scores) == pytest.approx([float(row["score"]) for row in rows], abs=1e-5)


def write_format_1(model):
    content = {"model": model, "weights": {}, "size": (8, 8), "mirrored": False}
    torch.save(content, "model.pt")
    return Path("model.pt")


@pytest.mark.parametrize("name", ["resnet20", "trained"])
def test_release_0_1_0_model_gives_the_same_scores(name):
    expected_scores = extract_release_fixture()["scores"][name]
    content = Path(name, "model.pt").read_bytes()
    scores = Predictor(Path(name), "cpu").scores([Path(path) for path in expected_scores])
    assert list(scores) == pytest.approx(list(expected_scores.values()), abs=1e-5)
    assert Path(name, "model.pt").read_bytes() == content


def test_release_0_1_0_model_keeps_its_checksum_as_initial_weights():
    expected = extract_release_fixture()["resnet20_checksum"]
    assert make_job("model=trained model.run=resnet20").model.checksum() == expected


def test_format_1_backbone_migrates_without_its_weights_file():
    settings = {"name": "vit_b_16", "weights": "deleted.pth", "image_size": 224, "step_scale": 0.1}
    path = write_format_1({"_target_": "nstorm.models.backbone.Backbone", **settings})
    spec = load_model_record(path).model
    assert spec.family == "torchvision"
    assert spec.parse_model().model_dump() == settings | {"input_size": None}


def test_format_1_user_subclass_migrates():
    path = write_format_1({"_target_": f"{__name__}.LinearModel", "name": "linear"})
    assert isinstance(load_model_record(path).model.parse_model(), LinearModel)


def test_user_subclass_saves_and_loads():
    write_two_classes()
    (summary,) = run_training(f"{TINY_RUN} model._target_={__name__}.LinearModel")
    assert_predictor_reproduces_test_scores(summary.path)


@pytest.mark.parametrize(
    ("content", "message"),
    [({"format_version": 3}, "newer nstorm"), ({"format_version": 2}, "weights"), ([], "valid")],
)
def test_newer_or_invalid_model_file_is_refused(content, message):
    torch.save(content, "model.pt")
    with pytest.raises(InputError, match=message):
        load_model_record(Path("model.pt"))


@pytest.mark.parametrize("whiten", [False, True])
def test_trained_model_starts_from_a_run_and_scores_without_it(whiten):
    write_two_classes()
    (first,) = run_training(f"{TINY_RUN} output_dir=first task.whiten={whiten}")
    overrides = f"{TINY_RUN} model=trained model.run={first.path} task.whiten={not whiten}"
    overrides += " method=nstorm"
    initial_weights = run_steps(overrides, 0)[0].evaluator.scorers[0].state_dict()
    assert ("whitening_filter" in initial_weights) is whiten
    torch.testing.assert_close(initial_weights, Predictor(first.path, "cpu").scorer.state_dict())
    (second,) = run_training(overrides)
    shutil.rmtree("first")
    content = torch.load(second.path / "model.pt", weights_only=True)
    assert (content["format_version"], content["model"]["family"]) == (2, "resnet20")
    assert "nstorm" not in str(content["model"])
    assert_predictor_reproduces_test_scores(second.path)
    with pytest.raises(InputError, match=r"model\.run must be a finished run"):
        run_training(overrides)
