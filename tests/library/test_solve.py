"""``Compositional`` and ``solve``."""

import copy

import pytest
import torch
from support import assert_close
from torch import nn

import nstorm
from nstorm import InputError
from nstorm.library.objective_estimate import estimate_objective
from nstorm.problem import Role

ROWS = torch.randn(40, 3, generator=torch.Generator().manual_seed(1)).double() + 1


def create_quadratic(target, curvature=1.0):
    return nstorm.Compositional(
        lambda x, _: x - target, lambda u, *_: curvature * (u @ u), torch.zeros(2)
    )


def create_constrained_minimax():
    return nstorm.Compositional(
        lambda x, noise: x + noise,
        lambda u, y, _: y @ (u.flatten() - torch.tensor([3.0, 0.5])).square() - y @ y,
        x0=torch.zeros(2, 1),
        y0=torch.ones(2),
        inner=lambda generator: 0.05 * torch.randn(2, 1, generator=generator),
        x_set=nstorm.Box(-1, 1),
        y_set=nstorm.Simplex(),
    )


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        ("scgd", {"gamma": 2.0}),
        *((name, {"gamma": 0.1}) for name in ("scgda", "pdsca", "nstorm", "ada_nstorm")),
        *((name, {"scale": 0.1}) for name in ("csvrg", "sc_scsg")),
    ],
)
def test_method_solves_finite_sum(method, settings):
    problem = nstorm.Compositional(
        lambda x, rows: x - rows.mean(0),
        lambda u, y, rows: (u - rows).square().mean(0).sum(),
        x0=torch.zeros(3).double(),
        inner=ROWS,
        outer=ROWS / 2,
        batch_size=32,
        regulariser=lambda x: x.square().sum(),
    )
    assert_close(nstorm.solve(problem, method, steps=250, **settings).x, 0.75 * ROWS.mean(0), 0.05)


def test_constrained_minimax_with_sampling_function():
    problem = create_constrained_minimax()
    iterates = []
    solution = nstorm.solve(problem, "nstorm", steps=200, gamma=0.1, callback=iterates.append)
    assert (solution.x.shape, len(iterates), solution.samples) == ((2, 1), 200, 200)
    assert_close(torch.cat([solution.x[0], solution.y]), [1, 1, 0], 1e-3)
    with pytest.raises(InputError, match="finite sum"):
        nstorm.solve(problem, "csvrg", steps=1)


def test_objective_estimate_maximises_over_dual():
    estimate = estimate_objective(
        create_constrained_minimax(), torch.zeros(1, 2), torch.ones(1, 2) / 2
    )
    assert estimate == pytest.approx((9 - 1, 8 - (9.25 / 2 - 0.5)), rel=0.02)


@pytest.mark.parametrize(
    ("method", "target", "curvature"),
    [("ada_nstorm", 1e4, 1e-6), ("ada_nstorm", 1e-4, 1e8), ("nstorm", 1, 1e5), ("csvrg", 1, 1e-4)],
)
def test_default_step_size_adapts_to_scale(method, target, curvature):
    iterates = []
    problem = create_quadratic(target, curvature)
    solution = nstorm.solve(problem, method, steps=20, callback=iterates.append)
    assert_close(solution.x / target, [1, 1], 0.02)
    assert [iterate.steps for iterate in iterates] == list(range(1, 21))


def test_default_step_sizes_solve_lagrangian():
    """min x² subject to x ≥ 2, whose Φ is infinite at every infeasible x."""
    problem = nstorm.Compositional(
        lambda x, _: x,
        lambda u, y, _: u @ u + y @ (2 - u),
        torch.zeros(1),
        torch.zeros(1),
        y_set=nstorm.Box(low=0),
    )
    solution = nstorm.solve(problem, steps=400)
    assert_close(torch.cat([solution.x, solution.y]), [2, 4], 0.02)


def test_result_worse_than_start_warns_and_returns_start():
    with pytest.warns(RuntimeWarning, match="returns the initial point"):
        solution = nstorm.solve(create_quadratic(1), "nstorm", steps=5, gamma=5)
    assert not solution.x.any()


def test_divergence_raises_and_restores_module():
    model = nn.Linear(3, 1).double()
    initial_weight = model.weight.detach().clone()
    problem = nstorm.Compositional(lambda m, _: m(ROWS), lambda u, *_: u.square().sum(), model)
    with pytest.raises(FloatingPointError, match="diverged"):
        nstorm.solve(problem, "nstorm", steps=100, gamma=1e6, callback=lambda _: None)
    assert torch.equal(model.weight, initial_weight)


@pytest.mark.parametrize(
    ("method", "settings"), [("nstorm", {"gamma": 0.01}), ("sc_scsg", {"eta": 0.001})]
)
def test_module_with_tuple_data_matches_flat_tensors(method, settings):
    model = nn.Linear(2, 1).double()
    model.bias.requires_grad_(False)
    initial = copy.deepcopy(model)
    common = {"f": lambda u, y, rows: u.log() * rows["weight"].mean(), "batch_size": 4}
    common["outer"] = {"weight": ROWS[:, 0].abs()}
    module_problem = nstorm.Compositional(
        lambda network, rows: (network(rows[0])[:, 0] - rows[1]).square().mean(),
        x0=model,
        inner=(ROWS[:, :2], ROWS[:, 2]),
        regulariser=lambda network: sum(p.square().sum() for p in network.parameters()),
        **common,
    )
    flat_problem = nstorm.Compositional(
        lambda x, rows: (rows[:, :2] @ x + initial.bias - rows[:, 2]).square().mean(),
        x0=initial.weight[0],
        inner=ROWS,
        regulariser=lambda x: x @ x,
        **common,
    )
    assert nstorm.solve(module_problem, method, steps=10, **settings).x is model
    assert_close(model.weight[0], nstorm.solve(flat_problem, method, steps=10, **settings).x)
    assert torch.equal(model.bias, initial.bias) and not torch.equal(model.weight, initial.weight)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"inner": (ROWS, ROWS[1:])}, r"equal lengths, not \[40, 39\]"),
        ({"inner": [1.0, 2.0]}, "tensor with rows"),
        ({"x0": nn.Sequential(nn.Linear(1, 1), nn.Dropout())}, r"x0.eval\(\)"),
        ({"x0": nn.ReLU()}, "requires_grad"),
    ],
)
def test_invalid_problem_raises(arguments, message):
    with pytest.raises(InputError, match=message):
        nstorm.Compositional(None, None, **{"x0": torch.zeros(1)} | arguments)


@pytest.mark.parametrize("output_count", [1, 4, 5])
@pytest.mark.parametrize("context", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_oracles_match_closed_form_in_any_autograd_mode(output_count, context):
    matrix = torch.arange(3.0 * output_count).view(output_count, 3)
    problem = nstorm.Compositional(
        g=lambda x, xi: matrix @ x.square(),
        f=lambda u, y, zeta: u.square().sum(),
        x0=torch.tensor([1.0, 2.0, 3.0]),
        y0=torch.ones(2),
        regulariser=lambda x: torch.tensor(1.0),
    )
    with context():
        x, y = problem.start()
        u, jacobian = problem.inner(x, None, Role.CURRENT)
        q, w = problem.outer(u, y, None, Role.CURRENT)
        regularised = problem.regularised(x, x)
    assert torch.equal(jacobian, 2 * matrix[None] * x)
    assert torch.equal(q, 2 * u)
    assert torch.equal(w, torch.zeros(1, 2))
    assert torch.equal(regularised, x)
