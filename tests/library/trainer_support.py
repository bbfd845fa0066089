"""A small data set and model for the tests of ``AUCTrainer`` and the optimisers."""

import torch
from torch import nn

import nstorm

X = torch.randn(64, 4, generator=torch.Generator().manual_seed(0))
Y = X[:, 0] + X[:, 1] > 1


def create_model(output_count=1):
    torch.manual_seed(0)
    # The gradient of a bias before BatchNorm is rounding error, which AdamW would amplify.
    layers = nn.Linear(4, 8, bias=False), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(0.2)
    return nn.Sequential(*layers, nn.Linear(8, output_count))


def create_trainer(model, **settings):
    return nstorm.AUCTrainer(model, **{"steps": 6, "positive_rate": 0.25} | settings)


def train_model(model, inputs=X, labels=Y, steps=6, **settings):
    trainer = create_trainer(model, steps=steps, **settings)
    for _ in range(steps):
        trainer.step(inputs, labels)
    return trainer


def flatten_weights(model):
    return torch.cat([value.flatten().double() for value in model.state_dict().values()])


def train_weights(model, *arguments, **settings):
    return flatten_weights(train_model(model, *arguments, **settings).model)
