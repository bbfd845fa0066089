"""``DeepAUC`` with its losses and inner optimisers, on a small network in float64."""

import math

import literal
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import assert_close, make_job
from torch import nn

from nstorm.deep.flat_module import FlatModule
from nstorm.deep.losses import create_losses
from nstorm.deep.muon import orthogonalise_
from nstorm.deep.problem import Batch, DeepAUC
from nstorm.problem import Role

CONSTANT_CE = "method=ce method.schedule=constant method.warmup=0"


def create_model(dropout=0.0):
    torch.manual_seed(0)
    # A bias before BatchNorm would count as unused whenever its gradient rounds to 0.
    layers = nn.Linear(3, 4, bias=False), nn.BatchNorm1d(4), nn.Tanh(), nn.Dropout(dropout)
    return nn.Sequential(*layers, nn.Linear(4, 1)).double()


class SmallProblem(DeepAUC):
    inner_samples = outer_samples = 8

    def __init__(self, overrides, dropout=0.0):
        super().__init__(FlatModule([create_model(dropout)]), make_job(overrides).task, 0.25)

    def get_batch(self, stream, t):
        seed = 2 * t + (stream == "inner")
        labels = (torch.arange(8) < 2).double().view(1, 8, 1)
        noise = torch.randn(8, 3, generator=torch.Generator().manual_seed(seed))
        return Batch(noise + labels, labels, seed)


def run_method(overrides, step_count, dropout=0.0):
    """Return the problem, whose module holds the scoring weights, and the final state."""
    method = make_job(overrides).method
    problem = SmallProblem(overrides, dropout)
    state = method.start(problem)
    for _ in range(step_count):
        state = method.step(problem, state, step_count)
    problem.network.assign(problem.get_scoring_weights(state))
    return problem, state


def backpropagate_cross_entropy(model, batch):
    model.zero_grad()
    nn.functional.binary_cross_entropy_with_logits(
        model(batch.inputs[0]), batch.labels[0]
    ).backward()


@pytest.mark.parametrize("keep_inner_step", ["true", "false"])
@pytest.mark.parametrize("name", ["scgda", "pdsca", "nstorm", "ada_nstorm"])
def test_method_matches_literal_formulas_on_network(name, keep_inner_step):
    overrides = f"method={name} method.keep_inner_step={keep_inner_step}"
    overrides += " task.inner_momentum=0 task.weight_decay=0.1"
    _, state = run_method(overrides, 50, dropout=0.2)
    x, y = literal.run_single_loop(
        SmallProblem(overrides, dropout=0.2), make_job(overrides).method, 50
    )
    assert_close(state.x[0], x, 1e-7)
    assert_close(state.y[0], y, 1e-7)


@pytest.mark.parametrize("name", ["sgd", "adamw"])
def test_ce_matches_torch_optimiser(name):
    problem, _ = run_method(f"{CONSTANT_CE} task.inner_optimiser={name}", 20)
    model = create_model()
    task = problem.objective
    settings = {"lr": task.inner_lr, "weight_decay": task.inner_weight_decay}
    if name == "sgd":
        optimiser = torch.optim.SGD(model.parameters(), momentum=task.inner_momentum, **settings)
    else:
        optimiser = torch.optim.AdamW(model.parameters(), **settings)
    for t in range(1, 21):
        backpropagate_cross_entropy(model, problem.get_batch("inner", t))
        optimiser.step()
    torch.testing.assert_close(problem.network.modules[0].state_dict(), model.state_dict())


def test_muon_matches_torch_muon_on_matrices_and_nesterov_on_vectors():
    settings = "task.inner_optimiser=muon task.inner_lr=0.02 task.inner_weight_decay=0.5"
    problem, _ = run_method(f"{CONSTANT_CE} {settings}", 5)
    model = create_model()
    matrix, *vectors = model.parameters()
    initial_matrix = matrix.detach().clone()
    muon = torch.optim.Muon([matrix], 0.02, weight_decay=0.5, momentum=0.9)
    nesterov = torch.optim.SGD(vectors, 0.02, 0.9, nesterov=True)
    for t in range(1, 6):
        backpropagate_cross_entropy(model, problem.get_batch("inner", t))
        for vector in vectors:
            vector.data.mul_(1 - 0.02 * 0.5)
        muon.step()
        nesterov.step()
    actual_matrix, *actual_vectors = problem.network.modules[0].parameters()
    # torch orthogonalises in bfloat16.
    assert (actual_matrix - matrix).norm() < 0.05 * (matrix - initial_matrix).norm()
    torch.testing.assert_close(actual_vectors, vectors, atol=1e-3, rtol=0)


@given(st.lists(st.integers(2, 6), min_size=2, max_size=4), st.floats(1e-6, 1e6))
def test_orthogonalise_equalises_singular_values_of_matrices_only(shape, scale):
    shapes = [torch.Size(sides) for sides in ([5], shape, [1, 4], [3, 3])]
    row_count, column_count = shape[0], math.prod(shape[1:])
    torch.manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(row_count, column_count), full_matrices=False)
    matrix = scale * left * torch.logspace(0, -1.5, len(right)) @ right
    parts = [torch.randn(5), matrix.flatten(), torch.randn(4), torch.zeros(9)]
    results = orthogonalise_(torch.cat(parts), shapes).split([len(part) for part in parts])
    singular_values = (left.T @ results[1].view(row_count, column_count) @ right.T).diag()
    singular_values /= (row_count / len(right)) ** 0.5
    assert singular_values.min() > 0.6 and singular_values.max() < 1.25
    assert all(torch.equal(results[index], parts[index]) for index in (0, 2, 3))


@pytest.mark.parametrize("optimiser", ["sgd", "muon", "adamw"])
def test_points_of_difference_share_dropout_masks_and_velocity(optimiser):
    problem = SmallProblem(f"task.inner_optimiser={optimiser}", dropout=0.5)
    x, _ = problem.start()
    problem.inner(x, problem.draw_inner(1, 1.0), Role.CURRENT)
    xi = problem.draw_inner(2, 1.0)
    rng_state = torch.get_rng_state()
    current, previous = (problem.inner(x, xi, role)[0] for role in (Role.CURRENT, Role.PREVIOUS))
    assert torch.equal(current, previous) and torch.equal(rng_state, torch.get_rng_state())
    reseeded_xi = xi._replace(batch=xi.batch._replace(seed=99))
    assert not torch.equal(current, problem.inner(x, reseeded_xi, Role.PREVIOUS)[0])


@pytest.mark.parametrize("margin", [1.0, 0.6])
def test_erratum_4_margin_loss_equals_pairwise_square_loss(margin):
    p = 0.25
    logits = torch.randn(1, 16, 1).double()
    labels = (torch.arange(16) < 4).view(1, 16, 1)
    positives, negatives = logits.flatten().sigmoid().split([4, 12])
    auxiliary = torch.stack([positives.mean(), negatives.mean()])[None]
    y = (margin - positives.mean() + negatives.mean()).view(1, 1)
    losses = create_losses((p,), margin, rescale=False)
    pairwise_loss = (margin - (positives[:, None] - negatives)).square().mean()
    assert_close(
        losses.compute_margin_loss(logits, labels, auxiliary, y)[0] / 16,
        p * (1 - p) * pairwise_loss,
    )
    _, *gradients = losses.differentiate_margin_loss(logits, labels, auxiliary, y)
    assert_close(torch.cat(gradients, 1), [[0, 0, 0]])


@given(st.integers(1, 3), st.integers(1, 9), st.integers(1, 3), st.floats(0.01, 0.99))
def test_loss_gradients_match_autograd(run_count, row_count, output_count, p):
    torch.manual_seed(0)
    shapes = (
        (run_count, row_count, output_count),
        (run_count, 2 * output_count),
        (run_count, output_count),
    )
    logits, auxiliary, y = (torch.randn(shape).double().requires_grad_() for shape in shapes)
    labels = torch.rand_like(logits)
    losses = create_losses((p,) * output_count, 0.7, rescale=True)
    value = losses.compute_margin_loss(logits, labels, auxiliary, y).sum()
    expected = torch.autograd.grad(value, (logits, auxiliary, y))
    torch.testing.assert_close(
        losses.differentiate_margin_loss(logits, labels, auxiliary, y), expected
    )
    (expected,) = torch.autograd.grad(losses.compute_cross_entropy(logits, labels).sum(), logits)
    torch.testing.assert_close(losses.differentiate_cross_entropy(logits, labels), expected)


def test_multi_label_losses_average_single_label_losses_of_observed_rows():
    rates = (0.2, 0.5, 0.7)
    logits = torch.randn(1, 12, 3).double()
    labels = (torch.rand(1, 12, 3) < 0.5).double().masked_fill(torch.rand(12, 3) < 0.3, torch.nan)
    auxiliary = torch.rand(1, 6).double()
    y = torch.rand(1, 3).double()
    expected = 0
    for column, rate in enumerate(rates):
        single = create_losses((rate,), 0.7, rescale=True)
        is_observed = ~labels[0, :, column].isnan()
        batch = logits[:, is_observed, column, None], labels[:, is_observed, column, None]
        loss = single.compute_margin_loss(*batch, auxiliary[:, column::3], y[:, column, None])
        expected += torch.cat([single.compute_cross_entropy(*batch), loss / single.margin_divisor])
    losses = create_losses(rates, 0.7, rescale=True)
    loss = losses.compute_margin_loss(logits, labels, auxiliary, y) / losses.margin_divisor
    assert_close(torch.cat([losses.compute_cross_entropy(logits, labels), loss]), expected / 3)
