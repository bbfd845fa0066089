import pickle
from pathlib import Path

import pytest
import torch
from image_inputs import DIRECTORY_DATASET, write_two_classes
from support import TINY_AUC, run_command

from nstorm import InputError
from nstorm.models.backbone import Backbone, get_published_image_size
from nstorm.runs.predict import Predictor

models = pytest.importorskip("torchvision.models")


def create_small_vit(*_, image_size, **__):
    return models.VisionTransformer(image_size, 16, 1, 1, hidden_dim=8, mlp_dim=8)


def test_backbone_trains_from_weights_file():
    write_two_classes()
    classifier = models.shufflenet_v2_x0_5()
    torch.save(classifier.state_dict(), "weights.pth")
    run_command(
        "train",
        f"{DIRECTORY_DATASET} dataset.size=32 {TINY_AUC} trainer.steps=1 seeds=[0]",
        "model=shufflenet_v2_x0_5 model.weights=weights.pth wandb.mode=disabled",
    )
    scorer = Predictor(Path("outputs"), "cpu").scorer
    assert scorer.mean[0].item() == pytest.approx(0.485 * 255)
    filters = [network.conv1[0].weight.flatten() for network in (scorer.network, classifier)]
    assert torch.cosine_similarity(*filters, dim=0) > 0.9
    with pytest.raises(InputError, match=r"does not fit mnasnet0_5: layers\.0\.weight is missing"):
        Backbone(name="mnasnet0_5", weights="weights.pth").build()


def test_mnasnet_weights_load_without_version_metadata():
    state = models.mnasnet0_5().state_dict()
    torch.save({f"module.{key}": value for key, value in state.items()}, "weights.pth")
    network = Backbone(name="mnasnet0_5", weights="weights.pth").build()
    assert torch.equal(network.layers[0].weight, state["layers.0.weight"])


def test_vit_loads_published_key_names_at_the_size_of_its_weights(monkeypatch):
    monkeypatch.setattr(models, "get_model", create_small_vit)
    state = create_small_vit(image_size=48).state_dict()
    published_state = {
        key.replace("mlp.0", "mlp.linear_1").replace("mlp.3", "mlp.linear_2"): value
        for key, value in state.items()
    }
    torch.save(published_state, "weights.pth")
    model = Backbone(name="vit_b_16", weights="weights.pth")
    network = model.build()
    key = "encoder.layers.encoder_layer_0.mlp.3.weight"
    assert torch.equal(network.state_dict()[key], state[key])
    assert network.image_size == 48
    assert network(torch.zeros(2, 3, 20, 20)).shape == (2, 1)
    Path("weights.pth").unlink()
    Backbone(**model.model_dump()).architecture().load_state_dict(network.state_dict())


def test_published_weights_determine_image_size():
    sizes = [get_published_image_size(name) for name in ("vit_b_16", "inception_v3", "vit_h_14")]
    assert sizes == [224, 299, 518]
    assert Backbone(name="vit_h_14", weights="pretrained").input_size == 518


def test_weights_file_cannot_run_code():
    class Payload:
        def __reduce__(self):
            return Path.touch, (Path("executed"),)

    Path("weights.pth").write_bytes(pickle.dumps(Payload(), protocol=2))
    with pytest.raises(InputError, match="more than tensors"):
        Backbone(name="shufflenet_v2_x0_5", weights="weights.pth").build()
    assert not Path("executed").exists()
