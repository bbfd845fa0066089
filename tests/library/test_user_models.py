"""The kinds of model and batch that users give to ``AUCTrainer``."""

import copy
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from support import assert_close
from torch import nn
from torch.utils.checkpoint import checkpoint
from trainer_support import (
    X,
    Y,
    create_model,
    create_trainer,
    flatten_weights,
    train_model,
    train_weights,
)

from nstorm import InputError


class FunctionModel(nn.Module):
    """Computes ``function(layers, inputs)``."""

    def __init__(self, function, layers=None):
        super().__init__()
        self.function = function
        self.layers = create_model() if layers is None else layers

    def forward(self, inputs):
        return self.function(self.layers, inputs)


def create_tanh_model():
    torch.manual_seed(0)
    hidden = nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Dropout(0.2))
    return nn.Sequential(nn.Linear(4, 8), hidden, nn.Linear(8, 1))


@pytest.mark.parametrize(
    "activation",
    [
        lambda z: z[:, 0].sigmoid(),
        lambda z: z.softmax(1)[:, 1],
        lambda z: z.softmax(1),
        lambda z: z.log_softmax(1)[:, [1]],
        lambda z: z.softmax(1)[:, 1].log(),
        lambda z: z[:, 0].sigmoid().clamp(1e-6, 1 - 1e-6),
        lambda z: 1 / (1 + (-z[:, 0]).exp()),
        lambda z: (z[:, 0].tanh() + 1) / 2,
        lambda z: 100 * z.sigmoid().mean(1),
        lambda z: {"logits": nn.functional.hardsigmoid(z)},
    ],
)
def test_probability_outputs_raise(activation):
    model = FunctionModel(lambda layers, x: activation(layers(x)), create_model(2))
    weights = flatten_weights(model)
    with pytest.raises(InputError, match="probabilities"):
        train_model(model)
    assert torch.equal(flatten_weights(model), weights)


@pytest.mark.parametrize(
    "to_logits",
    [
        lambda z: 0.01 * z[:, 0] + 0.5,
        lambda z: z[:, 0] - 6,
        lambda z: (0.1 * z[:, 0] + 1).sigmoid().logit(1e-6),
        lambda z: z[:, 0] * z[:, 1].sigmoid() + 3,
    ],
)
def test_logits_of_one_initial_sign_train(to_logits):
    model = FunctionModel(lambda layers, x: to_logits(layers(x)), create_model(2))
    assert train_model(model, steps=1).steps_taken == 1


@pytest.mark.parametrize(
    "convert",
    [
        lambda z: z.squeeze(),
        lambda z: {"logits": z},
        lambda z: torch.cat([-z / 2, z / 2], dim=1),
    ],
)
def test_output_forms_are_equivalent(convert):
    trainer = train_model(FunctionModel(lambda layers, x: convert(layers(x))))
    reference = train_model(create_model())
    assert torch.equal(flatten_weights(trainer.model), flatten_weights(reference.model))
    for inputs in (X, X[:2], X[:1]):
        assert torch.equal(trainer.scores(inputs), reference.scores(inputs))


@dataclass
class Rows:
    values: list


@pytest.mark.parametrize(
    ("pack", "unpack", "is_split"),
    [
        (list, list, True),
        (tuple, list, True),
        (np.array, list, True),
        (lambda ids: [str(i) for i in ids], lambda texts: map(int, texts), True),
        (lambda ids: [[i] * (i % 3 + 1) for i in ids], lambda rows: [r[0] for r in rows], True),
        (lambda ids: [{"id": i} for i in ids], lambda rows: [r["id"] for r in rows], True),
        (lambda ids: [torch.tensor([i]) for i in ids], torch.cat, True),
        (lambda ids: [list(ids)] * 64, lambda fields: fields[5], False),
        (lambda ids: torch.tensor([ids, ids]), lambda edges: edges[0], False),
        (lambda ids: Rows(list(ids)), lambda rows: rows.values, False),
    ],
)
def test_rows_stay_together(pack, unpack, is_split):
    row_counts = set()

    def forward(layers, batch):
        assert batch["mode"] == "fast"
        assert torch.equal(X[[int(i) for i in unpack(batch["ids"])]], batch["x"])
        row_counts.add(len(batch["x"]))
        return layers(batch["x"])

    batch = {"x": X, "ids": pack(range(64)), "mode": "fast"}
    train_model(FunctionModel(forward), batch, steps=2, method="ada_nstorm")
    assert row_counts == ({32, 64} if is_split else {64})


@pytest.mark.parametrize("inputs", [(X, X), [X, X], {"second": X, "first": X}])
def test_inputs_are_unpacked_for_several_arguments(inputs):
    class TwoInputs(FunctionModel):
        def forward(self, first, second):
            return self.layers((first + second) / 2)

    assert torch.equal(train_weights(TwoInputs(None), inputs), train_weights(create_model()))


@pytest.mark.parametrize("use_reentrant", [True, False])
@pytest.mark.parametrize("method", ["ce", "ada_nstorm"])
def test_activation_checkpointing_gives_plain_weights(method, use_reentrant):
    def forward(layers, x):
        return layers[2](checkpoint(layers[1], layers[0](x), use_reentrant=use_reentrant))

    assert torch.equal(
        train_weights(FunctionModel(forward, create_tanh_model()), method=method),
        train_weights(create_tanh_model(), method=method),
    )


def test_reentrant_checkpoint_of_first_layer_raises():
    def forward(layers, x):
        return layers[1:](checkpoint(layers[0], x, use_reentrant=True))

    with pytest.raises(InputError, match="use_reentrant=False"):
        train_model(FunctionModel(forward))


def test_parameter_read_through_closure_trains():
    layer = nn.Linear(4, 1)
    reference = copy.deepcopy(layer)
    weight, bias = layer.parameters()
    model = FunctionModel(lambda _, x: nn.functional.linear(x, weight, bias), layer)
    assert torch.equal(train_weights(model), train_weights(reference))


def test_lazy_layers_train_and_resume():
    def create_lazy_model():
        return nn.Sequential(nn.LazyLinear(8), nn.LazyBatchNorm1d(), nn.Tanh(), nn.LazyLinear(1))

    trainer = train_model(create_lazy_model(), steps=30)
    assert trainer.auc([(X, Y)]) > 0.95
    resumed = create_trainer(create_lazy_model())
    resumed.load_state_dict(trainer.state_dict())
    assert torch.equal(resumed.scores(X), trainer.scores(X))
    model = FunctionModel(lambda layers, x: layers[0](x), create_lazy_model())
    with pytest.raises(InputError, match="uninitialised"):
        train_model(model)


def test_sparse_embedding_gives_dense_weights():
    def train_embedding(sparse):
        torch.manual_seed(0)
        model = nn.Sequential(nn.EmbeddingBag(5, 3, sparse=sparse), nn.Linear(3, 1)).double()
        return train_weights(model, (X > 0).long())

    assert_close(train_embedding(sparse=True), train_embedding(sparse=False))


def test_frozen_and_unused_parameters_stay_and_tied_parameters_train():
    def forward(layers, inputs):
        features = layers["norm"](layers["frozen"](inputs["a"])) + inputs["b"]
        image = features.repeat(1, 4).view(-1, 2, 4, 2)
        return (layers["used"](image) + layers["tied"](image)).view(len(image), -1).mean(1)

    convolution = nn.Conv2d(2, 2, 2)
    layers = nn.ModuleDict({"used": convolution, "tied": convolution, "unused": nn.Linear(3, 3)})
    layers["frozen"] = nn.Linear(4, 4).requires_grad_(False)
    layers["norm"] = nn.BatchNorm1d(4).eval()
    before = copy.deepcopy(layers.state_dict())
    trainer = create_trainer(FunctionModel(forward, layers), weight_decay=0.1)
    for _ in range(5):
        trainer.step({"a": X, "b": X}, Y)
    changed = {k for k, v in layers.state_dict().items() if not torch.equal(v, before[k])}
    assert {key.split(".")[0] for key in changed} == {"used", "tied", "norm"}
    assert "norm.running_mean" not in changed
    layers["frozen"].requires_grad_(True)
    with pytest.raises(InputError, match="new AUCTrainer"):
        trainer.step({"a": X, "b": X}, Y)


def run_recurrent(layers, x):
    return layers[2](layers[1](layers[0]((x > 0).long()))[0].mean(1))


def run_convolution_with_view(convolution, x):
    """``view`` fails if the convolution's output has become channels-last."""
    image = x.view(-1, 1, 2, 2).repeat(1, convolution.in_channels, 2, 2)
    return convolution(image).view(len(x), -1).mean(1)


@pytest.mark.parametrize(
    ("forward", "layers"),
    [
        (
            run_recurrent,
            nn.ModuleList([nn.Embedding(2, 3), nn.LSTM(3, 5, batch_first=True), nn.Linear(5, 1)]),
        ),
        (run_convolution_with_view, nn.Conv2d(1, 3, 3)),
        (run_convolution_with_view, nn.Conv2d(2, 3, 1)),
    ],
)
def test_architecture_updates_every_parameter(forward, layers):
    before = copy.deepcopy(layers)
    train_model(FunctionModel(forward, layers))
    assert not any(map(torch.equal, layers.parameters(), before.parameters()))


@pytest.mark.parametrize("logit_count", [1, 2])
def test_hugging_face_model_trains_on_tokenizer_batch(logit_count):
    from transformers import BatchEncoding, BertConfig, BertForSequenceClassification

    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 1}
    config = BertConfig(vocab_size=4, num_hidden_layers=1, num_labels=logit_count, **sizes)
    model = BertForSequenceClassification(config).eval()
    model.gradient_checkpointing_enable()
    tokens = torch.stack([torch.ones(64).long(), 2 + Y.long()], dim=1)
    batch = BatchEncoding({"input_ids": tokens, "attention_mask": torch.ones_like(tokens)})
    assert train_model(model, batch, steps=15).auc([(batch, Y)]) == 1
