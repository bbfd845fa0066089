"""The small tasks' closed-form oracles and exact objectives, checked against autograd."""

from dataclasses import replace
from functools import partial

import formulas
import pytest
import torch
from formulas import average_terms
from stepping import advance_job, advance_trial
from support import SINGLE_LOOP, assert_close, make_job, run_steps
from torch.func import grad, jacrev

from nstorm import InputError
from nstorm.library.method import resolve_method
from nstorm.problem import Role

RETURNS = "dataset=synthetic dataset.days=40 dataset.assets=4"
FINITE_SUMS = {
    f"task=mean_variance {RETURNS}": formulas.build_mean_variance_terms,
    "task=sne task.points=12 task.perplexity=4 task.floor=1e-9": formulas.build_sne_terms,
    f"task=portfolio {RETURNS} task.risk=1.5": formulas.build_portfolio_terms,
    "task=policy_evaluation task.states=7 task.features=3 task.robust=false": (
        formulas.build_policy_terms
    ),
}
WORST_PERIOD = "task=portfolio dataset=synthetic task.periods=4"
ROBUST_POLICY = "task=policy_evaluation task.states=50 task.features=21"
MINIMAX_TASKS = {
    "task=toy task.sigma=0": formulas.evaluate_toy_outer,
    "task=pl task.sigma=0": formulas.evaluate_pl_outer,
    WORST_PERIOD: formulas.evaluate_portfolio_outer,
    ROBUST_POLICY: formulas.evaluate_policy_outer,
}
NOISE_TASKS = ["task=toy", "task=pl"]
DATA_TASKS = [
    "task=mean_variance",
    "task=portfolio dataset=synthetic",
    WORST_PERIOD,
    ROBUST_POLICY,
    f"{ROBUST_POLICY} task.robust=false",
    "task=sne task.points=37 task.perplexity=8",
    "task=policy_evaluation task.states=171 task.features=99",
]


@pytest.mark.parametrize("task", FINITE_SUMS)
def test_finite_sum_oracles_match_autograd(task):
    trial, state = run_steps(task, 0)
    G, F = FINITE_SUMS[task](trial)
    x = torch.rand_like(state.x)
    i = torch.tensor([[0, 2, 6]])
    j = torch.tensor([[1, 5, 5]])
    u = average_terms(G, range(trial.inner_terms), x[0])
    q = average_terms(grad(F, 1), i[0], u)
    assert_close(trial.value(x, j)[0], average_terms(G, j[0], x[0]))
    assert_close(trial.outer(u[None], None, i, Role.CURRENT)[0][0], q)
    assert_close(trial.pullback(x, j, q[None])[0], average_terms(jacrev(G, 1), j[0], x[0]).T @ q)
    pair_gradients = [
        jacrev(G, 1)(inner_index, x[0]).T @ grad(F, 1)(outer_index, u)
        for outer_index, inner_index in zip(i[0].tolist(), j[0].tolist(), strict=True)
    ]
    assert_close(trial.compute_paired_gradient(x, u[None], i, j)[0], sum(pair_gradients) / 3)

    def evaluate_composition(point):
        g = average_terms(G, range(trial.inner_terms), point)
        return average_terms(F, range(trial.outer_terms), g)

    def evaluate_objective(point):
        penalty = 1e-5 * (point**2 / (1 + point**2)).sum() * ("policy_evaluation" in task)
        return evaluate_composition(point) * getattr(trial, "scale", 1) + penalty

    value, gradient = trial.exact(x)
    assert_close(value[0], evaluate_objective(x[0]) - getattr(trial, "entropy", 0))
    assert_close(gradient[0], grad(evaluate_objective)(x[0]))
    exact = trial.compute_exact_estimates(x, None)
    assert_close(exact.u[0], u)
    assert_close(exact.v[0], grad(evaluate_composition)(x[0]))


@pytest.mark.parametrize("task", [*(f"{task} task.sigma=0" for task in NOISE_TASKS), *DATA_TASKS])
def test_jacobian_matches_autograd_and_is_within_radius(task):
    trial, state = run_steps(task, 0)
    x = trial.x_set.project(torch.rand_like(state.x))
    xi = trial.draw_inner(1, 1.0)
    expected = jacrev(lambda point: trial.inner(point[None], xi, Role.CURRENT)[0][0])(x[0])
    assert_close(trial.inner(x, xi, Role.CURRENT)[1][0], expected)
    assert expected.numel() == trial.jacobian_entries
    total = sum(trial.inner(x, trial.draw_inner(t, 1.0), Role.CURRENT)[1] for t in range(100))
    assert (total / 100).norm() < trial.jacobian_radius


@pytest.mark.parametrize("task", MINIMAX_TASKS)
def test_minimax_oracles_match_autograd_and_exact_objective(task):
    trial, state = run_steps(task, 0)
    f = partial(MINIMAX_TASKS[task], trial)
    samples = [trial.inner(state.x, trial.draw_inner(t, 1.0), Role.CURRENT)[0] for t in range(4000)]
    u = sum(samples) / len(samples)
    y = torch.rand_like(state.y)
    q, w = trial.outer(u, y, trial.draw_outer(1), Role.CURRENT)
    expected_q, expected_w = grad(f, (0, 1))(u[0], y[0])
    assert_close(q[0], expected_q)
    assert_close(w[0], expected_w)
    assert_close(trial.compute_exact_estimates(state.x, y).u, u, 0.04)
    if task in DATA_TASKS:  # These start at y*, and their samples are unbiased.
        value = f(u[0], state.y[0]) * getattr(trial, "scale", 1)
        assert value.item() == pytest.approx(trial.exact(state.x)[0].item(), rel=0.04)


@pytest.mark.parametrize("task", MINIMAX_TASKS)
def test_exact_estimates_and_best_dual_match_autograd(task):
    trial, state = run_steps(task, 0)
    x = trial.x_set.project(torch.rand_like(state.x))
    y = torch.rand_like(state.y)

    def evaluate_f(x, y):
        return MINIMAX_TASKS[task](trial, trial.compute_exact_estimates(x, y).u[0], y[0])

    exact = trial.compute_exact_estimates(x, y)
    expected_v, expected_w = grad(evaluate_f, (0, 1))(x, y)
    assert_close(exact.v, expected_v)
    assert_close(exact.w, expected_w)
    best_y = trial.compute_best_dual(x)
    assert_close(trial.y_set.project(best_y + grad(evaluate_f, 1)(x, best_y)), best_y)


@pytest.mark.parametrize("task", ["task=pl", *DATA_TASKS])
def test_exact_gradient_matches_finite_difference(task):
    trial, state = run_steps(task, 0)
    x = state.x + 0.1 * torch.rand_like(state.x)
    direction = torch.randn_like(state.x)
    difference = trial.exact(x + 1e-6 * direction)[0] - trial.exact(x - 1e-6 * direction)[0]
    assert_close((trial.exact(x)[1] * direction).sum(1), difference / 2e-6, 1e-6)


@pytest.mark.parametrize("task", [*NOISE_TASKS, *DATA_TASKS])
def test_seed_result_is_independent_of_other_seeds(task):
    job = make_job(task)
    traits = job.task.traits
    single_trial, _ = advance_job(job, 0, [7])
    batched_trial, _ = advance_job(job, 0, list(range(20)))
    for name in [*SINGLE_LOOP, "ascgd", "csvrg", "sc_scsg"]:
        method = resolve_method(name)
        if name not in SINGLE_LOOP and traits.dual:
            with pytest.raises(InputError, match="no dual"):
                method.check(traits)
            continue
        single_state = advance_trial(single_trial, method, 12)
        batched_state = advance_trial(batched_trial, method, 12)
        assert single_state.is_finite().all(), name
        assert torch.equal(single_state.x[0], batched_state.x[7]), name
        expected_row = single_trial.evaluate(single_state)[0]
        assert batched_trial.evaluate(batched_state)[7] == expected_row, name


def test_policy_objective_of_diverging_iterate_is_large():
    trial, state = run_steps(ROBUST_POLICY, 0)
    assert trial.exact(state.x + 1e30)[0].item() > 1e50


def test_erratum_7_dual_has_an_effect_only_with_several_periods():
    trial, state = run_steps("task=portfolio dataset=synthetic", 0)
    gains = (trial.returns * trial.scale).mean(1)
    assert state.y is None
    assert_close(trial.exact(state.x)[0][0], gains.std(correction=0) - gains.mean())
    _, state = run_steps(WORST_PERIOD, 0)
    assert (state.y - 0.25).abs().max() > 0.005


def test_mean_variance_rejects_ambiguous_units_and_singular_covariance():
    job = make_job("task=mean_variance")
    data = job.dataset.load(job.options.data_dir)
    with pytest.raises(InputError, match=r"dataset\.units"):
        job.build_trial([0], replace(data, has_certain_units=False), job.resolve_device())
    with pytest.raises(InputError, match="no single optimum"):
        job.build_trial([0], replace(data, percent=data.percent[:5]), job.resolve_device())
