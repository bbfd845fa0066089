"""The peer of a sweep: NSTORM on the portfolio, written by hand as one JAX scan.

It reads a problem that ``bench_sweep.py`` saved, and prints each setting's mean final objective.
It has one method and one task, and writes no curves, checkpoints or run directories.
"""

import json
import sys
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

jax.config.update("jax_enable_x64", val=True)

Array = Any


def project_simplex(point: Array) -> Array:
    sums = jnp.sort(point, descending=True).cumsum()
    return jnp.maximum(point - ((sums - 1) / jnp.arange(1, len(point) + 1)).max(), 0)


def evaluate_inner(x: Array, day: Array) -> tuple[Array, Array]:
    gain = day @ x
    return jnp.stack([gain, gain * gain]), jnp.stack([day, 2 * gain * day])


def main() -> None:
    problem = np.load(sys.argv[1])
    scale = problem["percent"].std(0).mean()
    returns = jnp.asarray(problem["percent"] / scale)
    m = float(problem["m"])
    variance_floor = float(problem["variance_floor"])

    def train(gamma: Array, c1: Array, days: Array) -> Array:
        def take_step(state: tuple[Array, ...], inputs: Array) -> tuple[tuple[Array, ...], None]:
            x, previous_x, u, jacobian = state
            t, day_index = inputs
            beta = jnp.where(t == 1, 1, jnp.minimum(1, c1 * (m + t - 1) ** (-2 / 3)))
            g, jacobian_sample = evaluate_inner(x, returns[day_index])
            previous_g, previous_jacobian = evaluate_inner(previous_x, returns[day_index])
            u = g + (1 - beta) * (u - previous_g)
            jacobian = jacobian_sample + (1 - beta) * (jacobian - previous_jacobian)
            slope = jnp.maximum(u[1] - u[0] ** 2, variance_floor) ** -0.5
            v = (-1 - u[0] * slope) * jacobian[0] + slope / 2 * jacobian[1]
            next_x = x + (m + t) ** (-1 / 3) * (project_simplex(x - gamma * v) - x)
            return (next_x, x, u, jacobian), None

        x = jnp.full(returns.shape[1], 1 / returns.shape[1])
        start = x, x, jnp.zeros(2), jnp.zeros((2, len(x)))
        (x, *_), _ = jax.lax.scan(take_step, start, (jnp.arange(1, len(days) + 1), days))
        gains = scale * returns @ x
        return gains.std() - gains.mean()

    train_all = jax.vmap(jax.vmap(train, (None, None, 0)), (0, 0, None))
    objectives = jax.jit(train_all)(problem["gammas"], problem["c1s"], problem["days"])
    print(json.dumps(objectives.mean(1).tolist()))


if __name__ == "__main__":
    main()
