import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from image_inputs import MEAN, save_timm_model, write_two_classes
from support import make_job, read_csv, run_training

from nstorm import InputError
from nstorm.data.images.decode import decode_image
from nstorm.models.pretrained import select_stages
from nstorm.runs.predict import Predictor

PHOTOS = "dataset=folder dataset.path=photos"


def save_transformers_model(directory):
    import transformers

    config = transformers.ViTConfig(
        hidden_size=8,
        num_hidden_layers=2,
        num_attention_heads=1,
        intermediate_size=8,
        image_size=32,
    )
    model = transformers.ViTForImageClassification(config)
    model.save_pretrained(directory)
    processor = transformers.ViTImageProcessor(size={"height": 32, "width": 32}, image_mean=MEAN)
    processor.save_pretrained(directory)
    return model.vit


@pytest.mark.parametrize(
    ("library", "save"), [("timm", save_timm_model), ("hf", save_transformers_model)]
)
def test_local_model_trains_then_scores_and_exports_without_its_directory(library, save):
    write_two_classes()
    directory = Path("modèle.v1").resolve()
    weight_name, weight = next(save(directory).named_parameters())
    (summary,) = run_training(f"{PHOTOS} model={library}/{directory}")
    shutil.rmtree(directory)
    predictor = Predictor(summary.path, "cpu")
    assert predictor.size == (32, 32)
    assert (predictor.scorer.mean.flatten() / 255).tolist() == pytest.approx(MEAN)
    assert torch.equal(predictor.scorer.network.encoder.model.get_parameter(weight_name), weight)
    rows = read_csv(summary.path / "test_scores.csv")
    paths = [Path("photos", row["item"]) for row in rows]
    expected = pytest.approx([float(row["score"]) for row in rows], abs=1e-4)
    assert list(predictor.scores(paths)) == expected
    predictor.export(Path("scorer.pt2"))
    images = torch.from_numpy(np.stack([decode_image(path, (32, 32)) for path in paths]))
    assert torch.export.load("scorer.pt2").module()(images).tolist() == expected


def test_timm_name_gives_its_own_size_and_normalisation():
    job = make_job(f"{PHOTOS} model=timm/inception_v3.tf_in1k")
    assert (job.dataset.size, job.model.input_size, job.task.probe) == (299, 299, True)
    assert job.model.statistics() == ((0.5,) * 3, (0.5,) * 3)


def test_fixed_size_transformer_adapts_to_dataset_size_and_resizes_arrays():
    timm.models._hub.save_for_hf(timm.create_model("test_vit"), "vit", safe_serialization=True)
    network = make_job(f"{PHOTOS} model=timm/vit dataset.size=48").model.build()
    assert network.encoder.model.patch_embed.img_size == (48, 48)
    assert network(torch.zeros(2, 3, 8, 8)).shape == (2, 1)
    assert make_job("dataset=digits model=timm/vit").model.get_input_size((8, 8)) == (160, 160)


def test_changed_local_weights_change_the_checksum():
    save_timm_model("model")
    model = make_job("model=timm/model").model
    checksum = model.checksum()
    save_timm_model("model")
    assert model.checksum() != checksum


def test_repository_code_is_not_run():
    save_transformers_model("model")
    Path("model/custom.py").write_text("open('executed', 'w')")
    config = {
        "model_type": "custom",
        "auto_map": {"AutoConfig": "custom.A", "AutoModel": "custom.B"},
    }
    Path("model/config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match="custom code"):
        make_job("model=hf/model").model.build()
    assert not Path("executed").exists()


def test_missing_weights_are_an_error():
    save_transformers_model("model")
    config = json.loads(Path("model/config.json").read_text())
    Path("model/config.json").write_text(json.dumps(config | {"num_hidden_layers": 3}))
    with pytest.raises(InputError, match="weights of model=hf/model lack"):
        make_job("model=hf/model").model.build()


def test_default_model_without_network_names_resnet20(monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    write_two_classes()
    with pytest.raises(InputError, match=r"model=dinov2_small.*model=resnet20"):
        run_training(f"{PHOTOS} dataset.size=14")
    assert not list(Path("outputs").glob("*/*/result.json"))


def test_unknown_timm_name_is_an_error():
    with pytest.raises(InputError, match="resnet19 is neither a directory nor a name"):
        make_job("model=timm/resnet19")


def test_stages_are_the_last_three_or_the_quartiles():
    assert [select_stages(count) for count in (2, 5, 12)] == [[-2, -1], [-3, -2, -1], [2, 5, 8]]
