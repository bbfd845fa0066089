"""``AUCTrainer``: its settings, labels, errors and saved states."""

import copy
import io
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score
from support import ROOT, assert_close
from torch import nn
from trainer_support import (
    X,
    Y,
    create_model,
    create_trainer,
    flatten_weights,
    train_model,
    train_weights,
)

import nstorm
from nstorm import InputError


def test_import_does_not_load_heavy_libraries():
    heavy = {"hydra", "wandb", "matplotlib", "transformers"}
    code = f"import sys; from nstorm import *; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize("method", ["scgd", "scgda", "pdsca", "nstorm", "ada_nstorm", "ce"])
def test_method_trains_and_updates_batchnorm_once_per_step(method):
    trainer = train_model(create_model(), steps=60, method=method)
    assert trainer.auc([(X, Y)]) > 0.97
    assert trainer.model[1].num_batches_tracked == 60 and trainer.model.training


@pytest.mark.parametrize(
    "labels", [Y.long(), Y.float()[:, None], 2 * Y.int() - 1, Y.tolist(), Y.numpy()]
)
def test_label_encodings_are_equivalent(labels):
    assert torch.equal(train_weights(create_model(), X, labels), train_weights(create_model()))


@pytest.mark.parametrize(
    ("model", "labels", "message"),
    [
        (create_model(), torch.arange(64) % 3, "class ids"),
        (create_model(), Y.long() + 1, "class ids"),
        (create_model(), Y[:60], "64 rows and 60 labels"),
        (create_model(3), Y, "one logit"),
        (create_model(), torch.stack([Y, Y], 1), r"shape \(64, 2\)"),
        (create_model(2), torch.arange(128).view(64, 2) % 3 - 1, "missing label with NaN"),
        (nn.Linear(4, 1).requires_grad_(False), Y, "requires_grad"),
    ],
)
def test_invalid_model_or_labels_raise(model, labels, message):
    with pytest.raises(InputError, match=message):
        train_model(model, X, labels)


@pytest.mark.parametrize(
    "settings",
    [
        {"gama": 1},
        {"margin": -1},
        {"positive_rate": 1},
        {"positive_rate": [0.2, 0.3]},
        {"method": "csvrg"},
        {"max_grad_norm": 0},
        {"param_groups": [{"lr": 0.1}]},
        {"param_groups": [{"params": [], "momentum": 0.1}]},
        {"param_groups": [{"params": nn.Linear(1, 1).parameters()}]},
    ],
)
def test_invalid_setting_raises(settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        train_model(create_model(), **settings)


@pytest.mark.parametrize(
    "setting",
    [
        {"margin": 0.5},
        {"positive_rate": 0.4},
        {"gamma": 1e-4},
        {"inner_lr": 0.003},
        {"inner_optimiser": "sgd"},
        {"inner_weight_decay": 1},
        {"weight_decay": 1},
        {"max_grad_norm": 0.01},
        {"seed": 1},
        {"schedule": "step"},
        {"precision": "bf16"},
        {"generator": "adabelief"},
    ],
)
def test_setting_changes_weights(setting):
    assert not torch.equal(train_weights(create_model(), **setting), train_weights(create_model()))


@pytest.mark.parametrize("settings", [{"gamma": 1e-12}, {"inner_lr": 0}])
def test_schedule_scales_both_step_sizes(settings):
    settings |= {"inner_optimiser": "sgd", "inner_momentum": 0, "schedule": "step", "warmup": 0}
    trainer = create_trainer(nn.Linear(4, 1).double(), method="scgda", steps=8, beta=1, **settings)
    path = []
    for _ in range(8):
        trainer.step(X.double(), Y)
        path.append(trainer.state_dict()["state"]["x"])
    assert 0.05 < (path[4] - path[3]).norm() / (path[3] - path[2]).norm() < 0.15


def test_groups_and_clipping_match_torch_adamw():
    def create_groups(model):
        first = {"params": model[0].parameters(), "lr": 0.003, "weight_decay": 0.5}
        return [first, {"params": model[1:].parameters()}]

    model = create_model().double()
    model[3].p = 0
    reference = copy.deepcopy(model)
    settings = {"method": "ce", "schedule": "constant", "warmup": 0, "max_grad_norm": 0.3}
    train_model(model, X.double(), inner_lr=0.02, param_groups=create_groups(model), **settings)
    optimiser = torch.optim.AdamW(create_groups(reference), lr=0.02)
    for _ in range(6):
        optimiser.zero_grad()
        nn.BCEWithLogitsLoss()(reference(X.double())[:, 0], Y.double()).backward()
        nn.utils.clip_grad_norm_(reference.parameters(), 0.3)
        optimiser.step()
    assert_close(flatten_weights(model), flatten_weights(reference), 1e-6)


@pytest.mark.parametrize("method", ["ada_nstorm", "scgda"])
def test_group_lr_also_scales_auc_step(method):
    model = create_model()
    train_model(model, method=method, param_groups=[{"params": model[0].weight, "lr": 0}])
    assert torch.equal(model[0].weight, create_model()[0].weight)
    assert not torch.equal(model[4].weight, create_model()[4].weight)


def test_pretrained_layers_get_lower_default_lr():
    model = nn.Sequential(nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 64), nn.Linear(64, 1))
    assert len(set(create_trainer(model).learning_rates.values())) == 1
    for layer in (model[0], model[2]):  # Training adds a few large singular values.
        layer.weight.data += 0.05 * torch.randn(64, 1) * torch.randn(layer.in_features)
    rates = create_trainer(model).learning_rates
    assert rates["0.weight"] == rates["2.bias"] < 0.1 * rates["3.weight"]
    with_batch_norm = create_trainer(nn.Sequential(*model, nn.BatchNorm1d(1))).learning_rates
    assert all(with_batch_norm[name] == 3 * rate for name, rate in rates.items())
    assert set(create_trainer(model, inner_lr=0.1).learning_rates.values()) == {0.1}


@pytest.mark.parametrize("first_layer", [nn.Identity(), nn.BatchNorm1d(4)])
def test_defaults_train_on_unscaled_features_and_keep_trained_weights(first_layer):
    inputs = X * torch.tensor([500, 500, 1, 1e4]) + torch.tensor([800, 800, 0, 3e4])
    model = nn.Sequential(first_layer, nn.Linear(4, 32), nn.ReLU(), nn.Linear(32, 1))
    assert train_model(model, inputs, steps=40).auc([(inputs, Y)]) > 0.95
    for rows in (slice(None), ~Y):
        trainer = create_trainer(model, steps=1000)
        trainer.step(inputs[rows], Y[rows])
        assert trainer.auc([(inputs, Y)]) > 0.95


def test_unscaled_features_train_after_first_batch_of_one_class():
    """The untrained model predicts that class with a loss of zero."""
    inputs = X * torch.tensor([1, 1, 1, 1e4]) + torch.tensor([0, 0, 0, 5e4])
    model = nn.Linear(4, 1)
    nn.init.constant_(model.weight, -0.3)
    trainer = create_trainer(model, steps=40)
    for rows in [~Y] + [slice(None)] * 39:
        trainer.step(inputs[rows], Y[rows])
    assert trainer.auc([(inputs, Y)]) > 0.95


def test_compiled_passes_give_eager_weights(monkeypatch):
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="eager", fullgraph=True))
    assert torch.equal(train_weights(create_model(), compile=True), train_weights(create_model()))


def test_collapsed_scores_raise():
    model = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Dropout(0.2), nn.Linear(8, 1))
    nn.init.constant_(model[0].bias, -100)
    trainer = create_trainer(model, steps=2)
    trainer.step(X, Y)
    with pytest.raises(FloatingPointError, match="collapsed"):
        trainer.auc([(X, Y)])
    with pytest.raises(FloatingPointError, match="collapsed"):
        trainer.step(X[:1], Y[:1])


def test_degenerate_batches_train_until_schedule_ends():
    trainer = create_trainer(nn.Linear(4, 1), steps=5)
    for x, y in [(X[~Y], Y[~Y]), (X[Y], Y[Y]), (X[:1], Y[:1]), (X[:3], Y[:3]), (1e4 * X, Y)]:
        trainer.step(x, y)
    assert flatten_weights(trainer.model).isfinite().all()
    with pytest.raises(InputError, match="schedule has ended"):
        trainer.step(X, Y)


def test_failed_step_changes_nothing():
    trainer = create_trainer(create_model())
    for _ in range(6):
        weights = flatten_weights(trainer.model)
        with pytest.raises(FloatingPointError, match="NaN"):
            trainer.step(X * torch.nan, Y)
        with pytest.raises(InputError, match="drop_last"):
            trainer.step(X[:1], Y[:1])
        assert torch.equal(flatten_weights(trainer.model), weights)
        trainer.step(X, Y)
    assert torch.equal(flatten_weights(trainer.model), train_weights(create_model()))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_surrounding_autocast_selects_bfloat16(dtype):
    with torch.autocast("cpu", dtype):
        trainer = create_trainer(create_model())
        for _ in range(6):
            trainer.step(X, Y)
            scores = trainer.scores(X)
    assert torch.equal(
        flatten_weights(trainer.model), train_weights(create_model(), precision="bf16")
    )
    assert_close(scores.float(), trainer.scores(X), 0.03)
    assert trainer.state_dict()["state"]["memory"]["u"].dtype == torch.float32


def test_state_follows_model_dtype():
    """``.to`` changes a dtype as it changes a device, and needs no GPU."""
    trainer = create_trainer(create_model())
    for dtype in [torch.float32] * 3 + [torch.float64] * 3:
        trainer.model.to(dtype)
        trainer.step(X.to(dtype), Y)
    assert {t.dtype for t in trainer.state_dict()["state"]["memory"].values()} == {torch.float64}
    assert_close(flatten_weights(trainer.model), train_weights(create_model()), 0.02)


def test_auc_pools_batches():
    trainer = train_model(create_model(), steps=2)
    assert trainer.auc([(X[Y], Y[Y]), (X[~Y], Y[~Y])]) == nstorm.auc(trainer.scores(X), Y)
    with pytest.raises(InputError, match="one positive and one negative"):
        trainer.auc([(X[Y], Y[Y])])


@pytest.mark.parametrize(("label_count", "method"), [(2, "ce"), (3, "ada_nstorm"), (3, "pdsca")])
def test_multi_label_training_ignores_missing_labels(label_count, method):
    labels = (X[:, :label_count] > 0.5).float()
    observed_labels = labels.masked_fill(
        torch.arange(labels.numel()).view_as(labels) % 5 < 2, torch.nan
    )
    settings = {"steps": 60, "method": method, "positive_rate": observed_labels.nanmean(0)}
    trainer = train_model(nn.Linear(4, label_count), X, observed_labels, **settings)
    assert trainer.scores(X).shape == labels.shape
    assert trainer.auc([(X, labels)], average=None).min() > 0.95


def test_multi_label_auc_matches_sklearn():
    labels = (X > 0).double().numpy()
    scores = (X + torch.randn_like(X)).numpy()
    assert nstorm.auc(scores, labels) == pytest.approx(roc_auc_score(labels, scores))
    labels[:20, 1] = np.nan
    labels[:, 2] = 0
    values = nstorm.auc(scores, labels, average=None)
    assert values[1] == pytest.approx(roc_auc_score(labels[20:, 1], scores[20:, 1]))
    assert np.isnan(values).tolist() == [False, False, True, False]
    with pytest.raises(InputError, match="column 2"):
        nstorm.auc(scores, labels)


@pytest.mark.parametrize("repeats_settings", [True, False])
@pytest.mark.parametrize("settings", [{}, {"method": "pdsca", "inner_lr": 0.01, "warmup": 0.5}])
def test_resumed_run_equals_uninterrupted_run(settings, repeats_settings):
    def create_groups(model):
        return [{"params": model[1].parameters(), "lr": 0.001, "weight_decay": 0}]

    model = create_model()
    first = create_trainer(model, param_groups=create_groups(model), **settings)
    for t in range(6):
        if t == 3:
            torch.save(first.state_dict(), buffer := io.BytesIO())
        first.step(X, Y)
    model = create_model()
    arguments = settings | {"param_groups": create_groups(model)} if repeats_settings else {}
    second = create_trainer(model, **arguments)
    second.load_state_dict(torch.load(io.BytesIO(buffer.getvalue()), weights_only=True))
    while second.steps_taken < 6:
        second.step(X, Y)
    assert torch.equal(flatten_weights(second.model), flatten_weights(first.model))


@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [
        (create_model(), {"method": "pdsca"}, "mismatch for method"),
        (create_model(), {"inner_optimiser": "sgd"}, "mismatch for inner_optimiser"),
        (create_model(), {"positive_rate": 0.5}, "mismatch for positive_rate"),
        (create_model(2), {}, r"4.bias: saved shape \(1,\), expected \(2,\)"),
        (create_model().requires_grad_(False), {}, "trainable parameters differ"),
    ],
)
def test_load_state_dict_mismatch(model, settings, message):
    saved = train_model(create_model(), steps=1).state_dict()
    with pytest.raises(InputError, match=message):
        create_trainer(model, **settings).load_state_dict(saved)


@pytest.mark.parametrize("name", ["defaults", "muon", "pdsca"])
def test_release_0_1_0_state_resumes_with_its_settings(name):
    """Each case holds that release's arguments, its state at step 5 and its weights at step 10."""
    case = torch.load(ROOT / "tests/fixtures/trainer_0.1.0.pt", weights_only=True)[name]
    trainer = create_trainer(create_model().double(), steps=10, **case["settings"])
    trainer.load_state_dict(case["state_dict"])
    for key in ("model", "state", "velocity"):
        torch.testing.assert_close(
            trainer.state_dict()[key], case["state_dict"][key], rtol=0, atol=0
        )
    for _ in range(5):
        trainer.step(X.double(), Y)
    torch.testing.assert_close(trainer.model.state_dict(), case["final_weights"], rtol=0, atol=1e-9)
