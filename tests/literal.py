"""Reference implementations that transcribe the methods' formulas, for one run in float64."""

import math

import torch
from formulas import average_terms

from nstorm.constraints import Simplex
from nstorm.problem import Role


def solve_proximal_step(constraint, point, gradient, diagonal, step_size):
    """Minimise ⟨gradient, z⟩ + (z − point)ᵀ diag(diagonal) (z − point) / (2·step_size) over z."""
    unconstrained = point - step_size * gradient / diagonal
    if not isinstance(constraint, Simplex):
        return unconstrained.clamp(constraint.low, constraint.high)
    # Bisection on the Lagrange multiplier of Σz = 1.
    values = unconstrained.numpy()
    weights = torch.as_tensor(diagonal).numpy()
    low = -1e4
    high = 1e4
    for _ in range(80):
        middle = (low + high) / 2
        if (values - middle / weights).clip(min=0).sum() > 1:
            low = middle
        else:
            high = middle
    return (unconstrained - low / diagonal).clamp(min=0)


def compute_decay(method, t, steps):
    progress = (t - 1) / steps
    factor = {
        "constant": 1,
        "step": 1 if progress < 0.5 else 0.1 if progress < 0.75 else 0.01,
        "cosine": (1 + math.cos(math.pi * progress)) / 2,
        "linear": 1 - progress,
    }[method.schedule]
    return factor * t / (method.warmup * steps) if t < method.warmup * steps else factor


def evaluate_inner(problem, x, xi):
    g, jacobian = problem.inner(x[None], xi, Role.PREVIOUS)
    return g[0], torch.eye(len(x), dtype=x.dtype) if jacobian is None else jacobian[0]


def run_single_loop(problem, method, steps, errata=()):
    """Return the final x and y of a problem with a dual.

    ``errata`` lists the numbers of the errata (1, 3) for which to use the formula as printed.
    """
    x, y = (point[0] for point in problem.start())
    moments = {"a": 0 * x, "b": 0 * y}
    maxima = dict(moments)

    def evaluate_outer(u, y, zeta):
        return [gradient[0] for gradient in problem.outer(u[None], y[None], zeta, Role.PREVIOUS)]

    def update_diagonal(key, gradient, residual, t):
        signal = residual if method.generator == "adabelief" and t > 1 else gradient
        moment = moments[key] = method.tau * moments[key] + (1 - method.tau) * signal**2
        if method.generator == "amsgrad":
            moment = maxima[key] = torch.maximum(maxima[key], moment)
        if method.generator == "adabound":
            moment = moments["a"] if 3 in errata else moment
            moment = moment.clamp(method.lower_bound, method.upper_bound)
        return moment.sqrt() + method.rho

    u = V = q = w = v = x_previous = y_previous = None
    for t in range(1, steps + 1):
        decay = compute_decay(method, t, steps)
        eta = (method.m + t) ** -method.eta_power * decay
        beta = method.beta or min(1, method.c1 * (method.m + t - 1) ** -method.beta_power)
        alpha = method.alpha or min(1, method.c2 * (method.m + t - 1) ** -method.beta_power)
        xi = problem.draw_inner(t, decay)
        zeta = problem.draw_outer(t)
        g, J = evaluate_inner(problem, x, xi)
        if t == 1 or method.estimator == "ema":
            u = g if t == 1 else beta * g + (1 - beta) * u
            V = J
            q, w = df_du, df_dy = evaluate_outer(u, y, zeta)
        else:
            g_previous, J_previous = evaluate_inner(problem, x_previous, xi)
            df_du_previous, df_dy_previous = evaluate_outer(u, y_previous, zeta)
            u = g + (1 - beta) * (u - g_previous)
            V = J + (1 - beta) * (V - J_previous)
            df_du, df_dy = evaluate_outer(u, y, zeta)
            q = df_du + (1 - beta) * (q - df_du_previous)
            w = df_dy + (1 - alpha) * (w - df_dy_previous)
        radius = method.jacobian_radius or problem.jacobian_radius
        if method.estimator == "storm" and radius and V.norm() > radius:
            V = V * radius / V.norm()
        v = V.T @ q if t == 1 else method.v_weight * V.T @ q + (1 - method.v_weight) * v
        gradient = problem.regularised(x[None], v[None])[0]
        A = update_diagonal("a", gradient, V.T @ df_du - v, t) if method.generator else 1
        B = (
            update_diagonal("b", w, df_dy - w, t)
            if method.generator and method.adaptive_dual
            else 1
        )
        x_tilde = solve_proximal_step(problem.x_set, x, gradient, A, method.gamma)
        y_tilde = solve_proximal_step(problem.y_set, y, w if 1 in errata else -w, B, method.lam)
        x_previous = x
        y_previous = y
        x = (u if method.keep_inner_step else x) + eta * (x_tilde - x)
        y = y + eta * (y_tilde - y)
    return x, y


def run_ascgd(problem, method, steps):
    """Return the final x of accelerated SCGD on an unconstrained problem with no regulariser."""
    x = problem.start()[0][0]
    u, _ = evaluate_inner(problem, x, problem.draw_inner(1, 1.0))
    for t in range(1, steps + 1):
        eta = method.gamma * (method.m + t) ** (-5 / 7)
        beta = min(1, method.c1 * (method.m + t) ** (-4 / 7))
        _, J = evaluate_inner(problem, x, problem.draw_inner(t, 1.0))
        q, _ = problem.outer(u[None], None, problem.draw_outer(t), Role.PREVIOUS)
        x_next = x - eta * J.T @ q[0]
        z = (1 - 1 / beta) * x + x_next / beta
        g, _ = evaluate_inner(problem, z, problem.draw_inner(t + 1, 1.0))
        u = (1 - beta) * u + beta * g
        x = x_next
    return x


def run_double_loop(G, F, problem, method, steps):
    """Return the final x and the number of queries. G(j, x) and F(i, u) are single terms."""
    query_count = 0

    def count_queries(oracle):
        def query(index, point):
            nonlocal query_count
            query_count += 1
            return oracle(int(index), point)

        return query

    value = count_queries(G)
    dG = count_queries(torch.func.jacrev(G, argnums=1))
    dF = count_queries(torch.func.grad(F, argnums=1))
    x = problem.start()[0][0]
    n = problem.inner_terms
    draws = problem.draws
    parameters = method.resolve_parameters(n, n)
    for t in range(1, steps + 1):
        epoch, k = divmod(t - 1, parameters.epoch_steps)
        if k == 0:
            D1 = draws.subset("inner_set", epoch, n, parameters.inner_set_size)[0]
            D2 = draws.subset("outer_set", epoch, n, parameters.outer_set_size)[0]
            assert len(set(D1.tolist())) == len(D1)
            x_tilde = x
            G_tilde = average_terms(value, D1, x)
            v_tilde = average_terms(dG, D1, x).T @ average_terms(dF, D2, G_tilde)
        A = draws.integers("estimate", t, n, parameters.estimate_size)[0]
        G_hat = average_terms(value, A, x) - average_terms(value, A, x_tilde) + G_tilde
        outer_indices = draws.integers("pair_outer", t, n, method.pairs)[0]
        inner_indices = draws.integers("pair_inner", t, n, method.pairs)[0]
        v = v_tilde
        for i, j in zip(outer_indices, inner_indices, strict=True):
            v = v + (dG(j, x).T @ dF(i, G_hat) - dG(j, x_tilde).T @ dF(i, G_tilde)) / method.pairs
        x = x - parameters.eta * v
    return x, query_count
