"""The methods as ``torch.optim.Optimizer`` classes, alone and under Lightning."""

import copy

import pytest
import torch
from support import assert_close
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from trainer_support import X, Y, create_model, flatten_weights, train_weights

import nstorm
from nstorm import InputError

CLASSES = [nstorm.SCGDA, nstorm.PDSCA, nstorm.NSTORM, nstorm.AdaNSTORM]


def create_optimizer(parameters, optimizer_class=nstorm.AdaNSTORM, **settings):
    return optimizer_class(parameters, nstorm.CompositionalAUCLoss(0.25), lr=0.02, **settings)


def take_step(model, optimizer, inputs=X, labels=Y):
    def closure():
        optimizer.zero_grad()
        loss = optimizer.criterion(model(inputs), labels)
        loss.backward()
        return loss

    return optimizer.step(closure)


@pytest.mark.parametrize("label_count", [1, 3])
@pytest.mark.parametrize("optimizer_class", CLASSES)
def test_optimizer_with_scheduler_and_groups_matches_trainer(optimizer_class, label_count):
    """On three rows, the trainer too uses the whole batch for both samples."""

    def create_groups(model):
        first = {"params": model[0].parameters(), "lr": 0.005, "weight_decay": 0.3}
        return [first, {"params": model[2].parameters()}]

    inputs = X[:3].double()
    labels = torch.eye(3)[:, :label_count]
    model = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, label_count)).double()
    reference = copy.deepcopy(model)
    criterion = nstorm.CompositionalAUCLoss([0.25] * label_count)
    optimizer = optimizer_class(create_groups(model), criterion, lr=0.02)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 6)
    for _ in range(6):
        take_step(model, optimizer, inputs, labels)
        scheduler.step()
    settings = {"method": optimizer.method_name, "schedule": "cosine", "warmup": 0}
    expected = train_weights(
        reference, inputs, labels, inner_lr=0.02, param_groups=create_groups(reference), **settings
    )
    assert_close(flatten_weights(model), expected, 1e-8)


def test_collapsed_scores_raise_and_leave_weights_unchanged():
    model = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 1))
    nn.init.constant_(model[0].bias, -100)
    optimizer = create_optimizer(model.parameters(), nstorm.SCGDA)
    for _ in range(99):
        take_step(model, optimizer)
    expected = flatten_weights(model)
    with pytest.raises(FloatingPointError, match="collapsed: after 100 steps"):
        take_step(model, optimizer)
    assert torch.equal(flatten_weights(model), expected)


def test_one_cycle_scheduler_trains_and_step_returns_cross_entropy():
    model = nn.Linear(4, 1)
    optimizer = create_optimizer(model.parameters(), nstorm.PDSCA)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.2, total_steps=30)
    expected_loss = nn.BCEWithLogitsLoss()(model(X)[:, 0], Y.float())
    losses = []
    for _ in range(30):
        losses.append(take_step(model, optimizer))
        scheduler.step()
    assert_close(losses[0], expected_loss, 1e-6)
    assert nstorm.auc(model(X), Y) > 0.97


def test_misuse_raises_and_changes_nothing():
    model = nn.Linear(4, 1)
    reference = copy.deepcopy(model)
    optimizer = create_optimizer(model.parameters())
    reference_optimizer = create_optimizer(reference.parameters())
    for _ in range(2):
        with pytest.raises(InputError, match="needs a closure"):
            optimizer.step()
        with pytest.raises(InputError, match="CompositionalAUCLoss"):
            optimizer.step(lambda: model(X).sum().backward())
        with pytest.raises(InputError, match="probabilities"):
            take_step(lambda x: model(x).sigmoid().clamp(0.1, 0.9)[:, 0], optimizer)
        with pytest.raises(FloatingPointError, match="NaN"):
            take_step(model, optimizer, X * torch.nan)
        model(X).sum().backward()
        with pytest.raises(InputError, match="gradient accumulation"):
            take_step(model, optimizer)
        optimizer.zero_grad()
        take_step(model, optimizer)
        take_step(reference, reference_optimizer)
    assert torch.equal(flatten_weights(model), flatten_weights(reference))
    with pytest.raises(InputError, match="lr_scheduler"):
        create_optimizer(model.parameters(), schedule="cosine")


@pytest.mark.filterwarnings("ignore")
def test_lightning_advances_global_step_and_resumes_checkpoint():
    import lightning

    class Classifier(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = create_model()
            self.criterion = nstorm.CompositionalAUCLoss(0.25)

        def training_step(self, batch, batch_index):
            return self.criterion(self.model(batch[0]), batch[1])

        def configure_optimizers(self):
            optimizer = nstorm.AdaNSTORM(self.parameters(), self.criterion, lr=0.05)
            return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.7)]

    def fit(epoch_count, checkpoint_path=None):
        options = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
        trainer = lightning.Trainer(max_epochs=epoch_count, accelerator="cpu", **options)
        trainer.fit(Classifier(), DataLoader(TensorDataset(X, Y), 32), ckpt_path=checkpoint_path)
        return trainer

    resumed = fit(4, fit(2).checkpoint_callback.best_model_path)
    assert resumed.global_step == 8
    assert torch.equal(flatten_weights(resumed.model), flatten_weights(fit(4).model))
