"""Reference optima from SciPy and Clarabel, each with a certificate of its accuracy."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import minimize

from nstorm.errors import InputError

SmoothFunction = Callable[[np.ndarray], tuple[float, np.ndarray]]
"""Maps a point to the objective and its gradient."""

_TOLERANCE = 1e-6
_ACTIVE_SET_INCREMENT = 30
_MAX_SLSQP_VARIABLES = 100  # each SLSQP iteration is cubic in the number of variables
_MAX_SLSQP_ROUNDS = 10
_MAX_CONIC_ROUNDS = 30


class Optimum(NamedTuple):
    """A minimiser, its objective value, and the certificate that the solver documents."""

    x: np.ndarray
    value: float
    certificate: float


def minimize_on_simplex(function: SmoothFunction, size: int, scale: float) -> Optimum | None:
    """Minimise a convex function with a sparse minimiser, by SLSQP on a growing active set.

    Args:
        function: The objective, for points of shape (size,).
        size: The dimension of the simplex.
        scale: The magnitude of the objective's values.

    Returns:
        The optimum, whose certificate is the Frank–Wolfe gap ⟨∇, x⟩ − min ∇, an upper bound on the
        error of its value. None if the minimiser has too many nonzero coordinates for SLSQP, or
        the function is not differentiable there.
    """
    x = np.full(size, 1 / size)
    active = np.argsort(function(x)[1])[:_ACTIVE_SET_INCREMENT]

    def evaluate_active(weights: np.ndarray) -> tuple[float, np.ndarray]:
        x[:] = 0
        x[active] = weights
        value, gradient = function(x)
        return value / scale, gradient[active] / scale

    weights = np.full(len(active), 1 / len(active))
    for _ in range(_MAX_SLSQP_ROUNDS):
        weights = minimize(
            evaluate_active,
            weights,
            jac=True,
            method="SLSQP",
            bounds=[(0, 1)] * len(active),
            constraints={"type": "eq", "fun": lambda w: w.sum() - 1, "jac": np.ones_like},
            options={"ftol": 1e-16, "maxiter": 500},
        ).x.clip(min=0)
        evaluate_active(weights / weights.sum())
        value, gradient = function(x)
        if (gap := float(gradient @ x - gradient.min())) <= _TOLERANCE * scale:
            return Optimum(x, value, gap)
        active = _grow_active_set(x > 1e-14, gradient, _ACTIVE_SET_INCREMENT)
        if len(active) > _MAX_SLSQP_VARIABLES:
            break
        weights = x[active]
    return None


def _grow_active_set(is_nonzero: np.ndarray, gradient: np.ndarray, increment: int) -> np.ndarray:
    support = np.flatnonzero(is_nonzero)
    return np.union1d(support, np.argsort(gradient)[: len(support) + increment])


def minimize_mean_deviation(
    function: SmoothFunction,
    means: np.ndarray,
    roots: Sequence[np.ndarray],
    mu: float,
    scale: float,
) -> Optimum:
    """Solve the portfolio problem as a second-order cone program, on a growing active set.

    The problem is min_x max_y Σ yₖ(‖roots[k]·x‖ − ⟨means[k], x⟩) − mu·‖y − 1/K‖², with x and y on
    simplices. The minimiser may be dense, and may have zero deviation.

    Args:
        function: The objective of x.
        means: Shape (K, assets).
        roots: K matrices of shape (rows, assets).
        mu: The weight of the penalty on y.
        scale: The magnitude of the objective's values.

    Returns:
        The optimum, whose certificate is the duality gap.

    Raises:
        InputError: The duality gap stays above the tolerance.
    """
    size = means.shape[1]
    x = np.full(size, 1 / size)
    active = np.argsort(function(x)[1])[: 2 * _MAX_SLSQP_VARIABLES]
    for _ in range(_MAX_CONIC_ROUNDS):
        factors = [np.linalg.qr(root[:, active]) for root in roots]
        weights, y, directions = _solve_cone_program(
            means[:, active] / scale, [factor.R / scale for factor in factors], mu / scale
        )
        x = np.zeros(size)
        x[active] = weights
        # For y on the simplex and directions in the unit ball, ⟨costs, x⟩ − mu·‖y − 1/K‖² is a
        # lower bound on the objective at every x.
        costs = y @ [
            (factor.Q @ direction) @ root - mean
            for factor, direction, root, mean in zip(factors, directions, roots, means, strict=True)
        ]
        value = function(x)[0]
        gap = float(value - costs.min() + mu * np.square(y - 1 / len(y)).sum())
        if gap <= _TOLERANCE * scale:
            return Optimum(x, value, max(0.0, gap))
        # Zero weights leave the set only while it is far from optimal, which prevents cycling.
        is_kept = x > 1e-7 if gap > 1e-3 * scale else np.isin(np.arange(size), active)
        costs[is_kept] = -np.inf
        increment = max(_ACTIVE_SET_INCREMENT, int((x > 1e-7).sum()) // 2)
        active = _grow_active_set(is_kept, costs, increment)
    raise InputError(f"no certified optimum was found (the duality gap is {gap:.2g})")


def _solve_cone_program(
    means: np.ndarray, roots: list[np.ndarray], mu: float
) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
    """Return x, y and a subgradient of each norm, for ``minimize_mean_deviation``'s problem.

    Dualising the maximum over y gives: minimise level + Σ (eₖ/K + eₖ²/(4·mu)) subject to
    ‖roots[k]·x‖ ≤ ⟨means[k], x⟩ + level + eₖ. The variables are ordered (x, level, e).
    """
    import clarabel

    period_count, size = means.shape
    extra_count = 1 + period_count
    cone_rows = [
        sparse.block_array(
            [[sparse.coo_array(mean[None]), np.r_[1, unit][None]], [sparse.coo_array(root), None]]
        )
        for mean, root, unit in zip(means, roots, np.eye(period_count), strict=True)
    ]
    total = sparse.coo_array(np.r_[np.ones(size), np.zeros(extra_count)][None])
    rows = sparse.vstack([total, sparse.eye_array(size, size + extra_count), *cone_rows], "csc")
    settings = clarabel.DefaultSettings()
    settings.verbose = False
    settings.max_threads = 1
    settings.direct_solve_method = "faer"
    solution = clarabel.DefaultSolver(
        sparse.diags_array(np.r_[np.zeros(size + 1), np.full(period_count, 0.5 / mu)]).tocsc(),
        np.r_[np.zeros(size), 1, np.full(period_count, 1 / period_count)],
        -rows,
        np.r_[-1, np.zeros(rows.shape[0] - 1)],
        [
            clarabel.ZeroConeT(1),
            clarabel.NonnegativeConeT(size),
            *(clarabel.SecondOrderConeT(1 + len(root)) for root in roots),
        ],
        settings,
    ).solve()
    x = np.clip(solution.x[:size], 0, None)
    duals = np.split(solution.z[1 + size :], np.cumsum([1 + len(root) for root in roots])[:-1])
    y = np.array([max(dual[0], np.linalg.norm(dual[1:]), 1e-300) for dual in duals])
    directions = [-dual[1:] / weight for dual, weight in zip(duals, y, strict=True)]
    return x / x.sum(), y / y.sum(), directions


def find_stationary_point(function: SmoothFunction, start: np.ndarray) -> Optimum:
    """Find a local minimum of ``function`` by L-BFGS from ``start``.

    Returns:
        The optimum, whose certificate is the norm of the gradient.

    Raises:
        InputError: That norm is above a millionth of its value at ``start``.
    """
    scale = float(np.linalg.norm(function(start)[1])) or 1.0
    options = {"ftol": 0, "gtol": 1e-9, "maxiter": 20_000, "maxcor": 30}
    x = minimize(
        lambda point: tuple(part / scale for part in function(point)),
        start,
        jac=True,
        method="L-BFGS-B",
        options=options,
    ).x
    value, gradient = function(x)
    if not (residual := float(np.linalg.norm(gradient))) <= _TOLERANCE * scale:
        raise InputError(f"no certified optimum was found (the gradient's norm is {residual:.2g})")
    return Optimum(x, value, residual)
