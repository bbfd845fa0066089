"""Time a step on the small tasks, in CPU seconds on one thread.

The comparisons are an autograd loop, ``solve``, many settings on the run axis, and tenfold sizes.
"""

from collections.abc import Callable
from time import process_time
from typing import Any, NamedTuple

import torch
from torch import Tensor

from nstorm import Compositional, Simplex, solve
from nstorm.cli.compose import compose_job
from nstorm.hardware import configure_malloc, describe_device
from nstorm.library.method import resolve_method
from nstorm.methods.stacking import stack_methods

SEED_COUNT = 20
PORTFOLIO = "task=portfolio dataset=synthetic dataset.days=7240 dataset.assets=25"
POLICY = "task=policy_evaluation"
SOLVE_STEPS = 1000
ROUND_COUNT = 3
ROUND_SECONDS = 0.5


class StepTiming(NamedTuple):
    """The seconds of one step, and the fraction of a default run that computes exact metrics."""

    seconds: float
    metrics_fraction: float


def time_call(function: Callable[[], object]) -> float:
    """Return the seconds of one call of ``function``, in the fastest round."""
    function()
    round_means = []
    for _ in range(ROUND_COUNT):
        start_time = process_time()
        call_count = 0
        while (elapsed := process_time() - start_time) < ROUND_SECONDS:
            function()
            call_count += 1
        round_means.append(elapsed / call_count)
    return min(round_means)


@torch.inference_mode()
def time_nstorm_step(
    overrides: str, seed_count: int = SEED_COUNT, setting_count: int = 1
) -> StepTiming:
    """Time an NSTORM step of ``seed_count`` seeds for each of ``setting_count`` values of γ."""
    job = compose_job("method=nstorm", *overrides.split())
    gamma = job.method.model_dump()["gamma"]
    methods = [resolve_method(job.method, {"gamma": gamma / (1 + k)}) for k in range(setting_count)]
    seeds = list(range(seed_count))
    method = stack_methods([method for method in methods for _ in seeds])
    trial = job.build_trial(
        seeds * setting_count, job.dataset.load(job.options.data_dir), job.resolve_device()
    )
    state = method.start(trial)

    def take_step() -> None:
        nonlocal state
        state = method.step(trial, state, 10**9)

    step_seconds = time_call(take_step)
    steps = job.options.trainer.steps or 0
    evaluation_count = len(trial.evaluation_steps(steps, 1, job.options.trainer.evaluations))
    metrics_seconds = evaluation_count * time_call(lambda: trial.evaluate(state))
    return StepTiming(step_seconds, metrics_seconds / (metrics_seconds + steps * step_seconds))


def time_autograd_step(
    draw_sample: Callable[[], Any],
    g: Callable[[Tensor, Any], Tensor],
    f: Callable[[Tensor, Tensor], Tensor],
    x: Tensor,
    y: Tensor,
    project_x: Callable[[Tensor], Tensor],
) -> float:
    """Return the seconds of an NSTORM step for one seed, with every derivative from autograd."""

    def evaluate_inner(x: Tensor, xi: Any) -> tuple[Tensor, Tensor]:
        # Forward mode is the faster one for a Jacobian with many rows.
        mode: Any = {"vectorize": True, "strategy": "forward-mode"} if len(y) > 1 else {}
        return g(x, xi), torch.autograd.functional.jacobian(lambda z: g(z, xi), x, **mode)

    def evaluate_outer(u: Tensor, y: Tensor) -> tuple[Tensor, ...]:
        point = u.detach().requires_grad_(), y.detach().requires_grad_()
        return torch.autograd.grad(f(*point), point)

    u, jacobian = evaluate_inner(x, draw_sample())
    q, w = evaluate_outer(u, y)
    previous_x = x
    previous_y = y

    def take_step() -> None:
        nonlocal x, y, u, jacobian, q, w, previous_x, previous_y
        xi = draw_sample()
        g_sample, jacobian_sample = evaluate_inner(x, xi)
        previous_g, previous_jacobian = evaluate_inner(previous_x, xi)
        previous_q, previous_w = evaluate_outer(u, previous_y)
        u = g_sample + 0.9 * (u - previous_g)
        jacobian = jacobian_sample + 0.9 * (jacobian - previous_jacobian)
        jacobian = jacobian * min(1, 1000 / jacobian.norm().item())
        q_sample, w_sample = evaluate_outer(u, y)
        q = q_sample + 0.9 * (q - previous_q)
        w = w_sample + 0.9 * (w - previous_w)
        previous_x = x
        previous_y = y
        x = x + 0.1 * (project_x(x - 0.1 * jacobian.T @ q) - x)
        if len(y) > 1:
            y = y + 0.1 * (Simplex().project(y + w) - y)

    return time_call(take_step)


def compute_moments(x: Tensor, day: Tensor) -> Tensor:
    gain = day @ x
    return torch.stack([gain, gain * gain])


def compute_risk(u: Tensor) -> Tensor:
    return (u[1] - u[0] ** 2).clamp(min=0.01).sqrt() - u[0]


def time_solve_portfolio() -> float:
    """Return the seconds of a step of ``solve``, on the problem of ``time_autograd_portfolio``."""
    returns = torch.randn(7240, 25, dtype=torch.float64)
    problem = Compositional(
        g=lambda x, days: compute_moments(x, days[0]),
        f=lambda u, y, zeta: compute_risk(u),
        x0=returns.new_full((25,), 1 / 25),
        inner=returns,
        x_set=Simplex(),
    )
    return time_call(lambda: solve(problem, "nstorm", steps=SOLVE_STEPS, gamma=1e-3)) / SOLVE_STEPS


def time_autograd_portfolio() -> float:
    returns = torch.randn(7240, 25, dtype=torch.float64)
    return time_autograd_step(
        draw_sample=lambda: returns[torch.randint(len(returns), ())],
        g=compute_moments,
        f=lambda u, y: y[0] * compute_risk(u),
        x=returns.new_full((25,), 1 / 25),
        y=returns.new_ones(1),
        project_x=Simplex().project,
    )


def time_autograd_policy() -> float:
    transitions, rewards, z = (torch.rand(400, n, dtype=torch.float64) for n in (400, 400, 100))
    return time_autograd_step(
        draw_sample=lambda: torch.multinomial(transitions, 1)[:, 0],
        g=lambda x, xi: (z - 0.95 * z[xi]) @ x - rewards[torch.arange(400), xi],
        f=lambda u, y: (y * u**2).mean() - (y - 1 / 400).square().sum(),
        x=z.new_zeros(100),
        y=z.new_full((400,), 1 / 400),
        project_x=lambda x: x,
    )


def main() -> None:
    torch.set_num_threads(1)
    configure_malloc()
    print(f"An NSTORM step on {describe_device(torch.device('cpu'))}")
    for task, time_autograd in (
        (PORTFOLIO, time_autograd_portfolio),
        (POLICY, time_autograd_policy),
    ):
        seconds, metrics_fraction = time_nstorm_step(task)
        autograd_seconds = SEED_COUNT * time_autograd()
        print(
            f"{task.split()[0]}: {SEED_COUNT} seeds {1000 * seconds:.3f} ms, {SEED_COUNT} autograd "
            f"loops {1000 * autograd_seconds:.1f} ms, {autograd_seconds / seconds:.1f}x; "
            f"exact metrics {metrics_fraction:.1%} of a run"
        )
    print(
        f"solve: {1000 * time_solve_portfolio():.2f} ms a step, "
        f"one autograd loop {1000 * time_autograd_portfolio():.2f} ms"
    )
    single = time_nstorm_step(PORTFOLIO, seed_count=5)
    stacked = time_nstorm_step(PORTFOLIO, seed_count=5, setting_count=24)
    print(f"task=portfolio, 5 seeds: 24 settings take {stacked.seconds / single.seconds:.1f}x one")
    for task, tenfold_size in (
        (PORTFOLIO, "dataset.days=72400"),
        (PORTFOLIO, "dataset.assets=250"),
        (POLICY, "task.states=4000"),
        (f"{POLICY} task.states=1000", "task.states=10000"),
    ):
        small = time_nstorm_step(task)
        large = time_nstorm_step(f"{task} {tenfold_size}")
        print(
            f"{tenfold_size}, ten times as many: {large.seconds / small.seconds:.1f}x the time; "
            f"exact metrics {large.metrics_fraction:.1%}"
        )


if __name__ == "__main__":
    main()
