"""``task=dro`` and its baseline ``method=adam``, checked against autograd and ``torch.optim``."""

import pytest
import torch
from stepping import advance_job
from support import assert_close, make_job
from torch.func import grad, jacrev
from torch.nn.functional import cross_entropy, linear

from nstorm import InputError, Simplex
from nstorm.problem import Role

DRO = "task=dro task.hidden_size=3 task.temperature=0.7 task.mu=0.4 task.weight_decay=0.02"


def compute_losses(x, inputs, targets):
    hidden, output = x[: 3 * 65].view(3, 65), x[3 * 65 :].view(10, 4)
    logits = linear(linear(inputs, hidden).tanh(), output[:, :-1], output[:, -1])
    return cross_entropy(logits, targets, reduction="none")


def compute_group_means(x, inputs, targets):
    groups = zip(inputs, targets, strict=True)
    return torch.stack([(compute_losses(x, *group) / 0.7).exp().mean() for group in groups])


def compute_objective(x, inputs, targets):
    risks = 0.7 * compute_group_means(x, inputs, targets).log()
    y = Simplex().project(1 / len(risks) + risks.detach() / 0.8)
    return y @ risks - 0.4 * (y - 1 / len(y)).square().sum() + 0.01 * x.square().sum()


@pytest.mark.parametrize("by_class", [True, False])
def test_oracles_and_exact_objective_match_autograd(by_class):
    trial, state = advance_job(make_job(f"{DRO} task.by_class={by_class}"), 0)
    x = state.x + torch.randn_like(state.x) / 2
    inputs, targets = xi = trial.draw_inner(1, 1.0)
    g, jacobian = trial.inner(x, xi, Role.CURRENT)
    assert_close(g[0], compute_group_means(x[0], inputs[0], targets[0]))
    assert_close(jacobian[0], jacrev(compute_group_means)(x[0], inputs[0], targets[0]))
    assert jacobian.numel() == trial.jacobian_entries
    if by_class:
        assert torch.equal(targets[0].argmax(-1), torch.arange(10)[:, None].expand(-1, 4))

    groups = [part.split(trial.group_sizes.tolist()) for part in (trial.inputs, trial.targets)]
    value, gradient = trial.exact(x)
    assert_close(value[0], compute_objective(x[0], *groups))
    assert_close(gradient[0], grad(compute_objective)(x[0], *groups))


def test_best_dual_is_fixed_point_of_dual_ascent():
    trial, state = advance_job(make_job(DRO), 0)
    w = trial.compute_exact_estimates(state.x, state.y).w
    assert_close(trial.y_set.project(state.y + w), state.y)
    assert state.y.std() > 0.01


def test_oracles_are_finite_for_large_losses_and_negative_estimates():
    trial, state = advance_job(make_job(DRO), 0)
    g, jacobian = trial.inner(1e4 * state.x, trial.draw_inner(1, 1.0), Role.CURRENT)
    assert g.max() > 1e40
    assert jacobian.square().isfinite().all()
    q, _ = trial.outer(-g, state.y, None, Role.CURRENT)
    assert_close(q, 0.7 * state.y)


@pytest.mark.parametrize("by_class", [True, False])
def test_adam_matches_torch_adam_on_minibatch_objective(by_class):
    settings = "method=adam method.lr=0.05 method.beta1=0.8 method.beta2=0.9 method.eps=1e-3"
    job = make_job(
        f"{DRO} task.by_class={by_class} method=adam {settings} method.schedule=constant"
    )
    trial, state = advance_job(job, 5)
    x = trial.start()[0][0].requires_grad_()
    optimiser = torch.optim.Adam([x], lr=0.05, betas=(0.8, 0.9), eps=1e-3)
    for t in range(1, 6):
        inputs, targets = trial.draw_inner(t, 1.0)
        optimiser.zero_grad()
        compute_objective(x, inputs[0], targets[0]).backward()
        optimiser.step()
    assert_close(state.x[0], x.detach())


def test_adam_rejects_dual_without_closed_form():
    with pytest.raises(InputError, match="no dual"):
        make_job("task=pl method=adam")


def test_large_dataset_is_rejected(monkeypatch):
    monkeypatch.setattr("nstorm.tasks.dro._MAX_PIXELS", 1000)
    with pytest.raises(InputError, match="at most 1,000 pixels"):
        advance_job(make_job(DRO), 0)
