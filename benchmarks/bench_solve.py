"""Compare ``solve``'s defaults with fixed step sizes, on problems of very different scales.

    python benchmarks/bench_solve.py [PROBLEM ...]

The two ``dro`` problems read tables of the ISLP package (``pip install --no-deps ISLP``).
"""

import argparse
import re
import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from bench_library import read_islp_table
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

import nstorm
from nstorm.library.objective_estimate import estimate_objective

STEPS = 600
TEMPERATURE = 0.5
CANDIDATES: dict[str, dict[str, Any]] = {
    "defaults": {},
    "nstorm": {"method": "nstorm"},
    "nstorm, gamma=0.1": {"method": "nstorm", "gamma": 0.1},
    "ada_nstorm, gamma=0.1": {"method": "ada_nstorm", "gamma": 0.1},
}


def create_dro(table: str, target: str, seed: int) -> nstorm.Compositional:
    """KL-regularised robust training of a tanh network, in batches of 8."""
    features, labels = read_islp_table(table, target)
    features = ((features - features.mean(0)) / features.std(0))[:3000]
    model = nn.Sequential(nn.Linear(features.shape[1], 8), nn.Tanh(), nn.Linear(8, 1))

    def g(network: nn.Module, rows: tuple[Tensor, Tensor]) -> Tensor:
        losses = binary_cross_entropy_with_logits(network(rows[0])[:, 0], rows[1], reduction="none")
        return (losses / TEMPERATURE).exp().mean()

    def f(u: Tensor, y: None, zeta: None) -> Tensor:
        return TEMPERATURE * u.clamp(min=1).log()

    data = features, torch.from_numpy(labels[:3000]).float()
    return nstorm.Compositional(g, f, model, inner=data, batch_size=8, seed=seed)


def create_linear_system(
    solution_scale: float, data_scale: float, seed: int
) -> nstorm.Compositional:
    """Solve E[a aᵀ]x = E[a b] by its squared residual. The minimum is 0."""
    features = data_scale * torch.randn(500, 10) * torch.logspace(0, -0.3, 10)
    noise = 0.3 * data_scale * solution_scale * torch.randn(500)
    targets = features @ (solution_scale * torch.randn(10)) + noise
    return nstorm.Compositional(
        lambda x, rows: rows[0].T @ (rows[0] @ x - rows[1]) / len(rows[1]),
        lambda u, y, zeta: u @ u,
        torch.zeros(10),
        inner=(features, targets),
        batch_size=16,
        seed=seed,
    )


def create_worst_group_regression(seed: int) -> nstorm.Compositional:
    """Minimise a softened maximum of three groups' squared errors."""
    features = torch.randn(400, 3, 5)
    targets = (features * (3 * torch.randn(5) + torch.randn(3, 5))).sum(2)
    return nstorm.Compositional(
        lambda x, rows: (rows[0] @ x - rows[1]).square().mean(0),
        lambda u, y, zeta: y @ u - (y - 1 / 3).square().sum(),
        torch.zeros(5),
        torch.ones(3) / 3,
        inner=(features, targets),
        batch_size=8,
        y_set=nstorm.Simplex(),
        seed=seed,
    )


def create_portfolio(seed: int) -> nstorm.Compositional:
    """Minimise mean-deviation risk on the simplex, for daily returns given as fractions."""
    returns = 5e-4 + 0.01 * torch.randn(1000, 8) * torch.linspace(0.5, 3, 8)
    return nstorm.Compositional(
        lambda x, rows: torch.stack([(rows @ x).mean(), (rows @ x).square().mean()]),
        lambda u, y, zeta: -u[0] + (u[1] - u[0] ** 2).clamp(min=1e-8).sqrt(),
        torch.ones(8) / 8,
        inner=returns,
        batch_size=16,
        x_set=nstorm.Simplex(),
        seed=seed,
    )


PROBLEMS: dict[str, Callable[[int], nstorm.Compositional]] = {
    "small_solution": partial(create_linear_system, 1e-3, 30),
    "large_solution": partial(create_linear_system, 1e3, 0.1),
    "worst_group": create_worst_group_regression,
    "portfolio": create_portfolio,
    "dro_college": partial(create_dro, "College", "Private"),
    "dro_default": partial(create_dro, "Default", "default"),
}


def compute_objective(problem: nstorm.Compositional, x: Any, y: Tensor | None) -> float:
    flat_x = nn.utils.parameters_to_vector(x.parameters()) if isinstance(x, nn.Module) else x
    return estimate_objective(problem, flat_x[None], None if y is None else y[None]).value


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", default=PROBLEMS)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--match", default="", help="a regular expression for candidates' names")
    arguments = parser.parse_args()
    warnings.simplefilter("error", RuntimeWarning)
    for name in arguments.problems:
        for label, settings in CANDIDATES.items():
            if not re.search(arguments.match, label):
                continue
            initial_values, values = [], []
            start_time = time.process_time()
            for seed in range(arguments.seeds):
                torch.manual_seed(seed)
                problem = PROBLEMS[name](seed)
                initial_values.append(compute_objective(problem, problem.x0, problem.y0))
                try:
                    solution = nstorm.solve(problem, steps=STEPS, **settings)
                    values.append(f"{compute_objective(problem, solution.x, solution.y):.3g}")
                except (FloatingPointError, RuntimeWarning) as error:
                    values.append("worse" if isinstance(error, Warning) else "diverged")
            seconds = (time.process_time() - start_time) / arguments.seeds
            print(
                f"{name:16}{label:23}from {np.mean(initial_values):.3g} to {', '.join(values)}; "
                f"{seconds:.1f} CPU s",
                flush=True,
            )


if __name__ == "__main__":
    main()
