"""The tasks' formulas as plain functions of one run, for autograd to differentiate.

Each ``build_*_terms`` returns the single terms G(j, x) and F(i, u) of a finite sum. Each
``evaluate_*_outer`` returns f(u, y) of a task with a dual, in the units of its oracles.
"""

import torch


def build_mean_variance_terms(trial):
    returns = trial.returns

    def G(j, x):
        return torch.cat([x, (returns[j] @ x)[None]])

    def F(i, u):
        gain = returns[i] @ u[:-1]
        return (-gain + trial.risk * (gain - u[-1]) ** 2) / trial.scale

    return G, F


def build_sne_terms(trial):
    n = trial.n

    def compute_squared_distances(j, x):
        points = x[: 2 * n].view(2, n).T
        return (points[j] - points).square().sum(1)

    def G(j, x):
        kernel = torch.exp(-compute_squared_distances(j, x))
        return torch.cat([x, n * kernel * (torch.arange(n) != j)])

    def F(i, u):
        return n * trial.p[i] @ (compute_squared_distances(i, u) + u[2 * n :].log())

    return G, F


def build_portfolio_terms(trial):
    def G(j, x):
        gain = trial.returns[j] @ x
        return torch.stack([gain, gain**2])

    def F(i, u):
        return -u[0] + trial.task.risk * (u[1] - u[0] ** 2).sqrt()

    return G, F


def build_policy_terms(trial):
    z = trial.features

    def G(j, x):
        target = trial.rewards[:, j] + trial.task.discount * z[j] @ x
        return z @ x - trial.importance_weights[j] * target

    def F(i, u):
        return u.square().sum() / trial.task.states**2

    return G, F


def average_terms(term, indices, point):
    return sum(term(int(index), point) for index in indices) / len(indices)


def evaluate_toy_outer(trial, u, y):
    return (-2 * u**2 + 2 * u * y - y**2 / 2).sum()


def evaluate_pl_outer(trial, u, y):
    return ((u - trial.target) ** 2 / 2 - (y - u) ** 2 - 3 * (y - u).sin() ** 2).sum()


def evaluate_portfolio_outer(trial, u, y):
    mean, square = u.chunk(2)
    return y @ (-mean + (square - mean**2).sqrt()) - (y - 1 / len(y)).square().sum() / trial.scale


def evaluate_policy_outer(trial, u, y):
    return (y * u**2).mean() - (y - 1 / len(y)).square().sum()
