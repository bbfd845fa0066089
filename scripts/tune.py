"""Tune the built-in methods on the small tasks with Optuna, and write ``conf/tuned/``.

Every method gets the same number of trials, of which the first has its shipped settings. The loss
is the mean final gap on seeds from 100, which no experiment reports (the objective if the optimum
is unknown, and the running mean of the gradient norm for pl). A double-loop trial ends when it
has made as many queries as NSTORM makes in a whole run.
"""

import argparse
import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from itertools import batched
from typing import Any, NamedTuple

import numpy as np
import optuna
import torch
import yaml
from optuna.distributions import FloatDistribution

from nstorm.cli.compose import compose_job
from nstorm.config.presets import CONFIG_DIRECTORY, list_presets, load_preset
from nstorm.hardware import configure_malloc
from nstorm.library.method import resolve_method
from nstorm.methods import Method
from nstorm.methods.stacking import get_stacking_key, stack_methods
from nstorm.runs.job import Job
from nstorm.tasks.exact import ExactTrial

FIRST_SEED = 100
TRIALS_PER_BATCH = 20
"""These are proposed together and, if possible, run together."""
CONFIRMATION_SEEDS = list(range(200, 216))
CONFIRMATION_FACTORS = (1, 1 / 2, 1 / 4, 1 / 8)
MIN_LOSS = 1e-13
"""Smaller gaps are rounding errors."""
MAX_JACOBIAN_ENTRIES = 250_000
"""More runs on the run axis than this allows would not fit the CPU cache."""


class Case(NamedTuple):
    """The problems that share one directory of tuned settings.

    Attributes:
        problems: The overrides of each problem. The loss is the geometric mean over them.
        seed_count: The number of seeds of a trial on each problem.
    """

    problems: Sequence[str]
    seed_count: int
    has_heavy_tails: bool = False


CASES = {
    "toy": Case(["task=toy"], 20),
    "pl": Case(["task=pl"], 3),
    # The settings for users' own returns must suit different kinds of data.
    "portfolio": Case(["task=portfolio", "task=portfolio dataset=synthetic"], 2),
    "mean_variance": Case(["task=mean_variance dataset=french", "task=mean_variance"], 2),
    "by_dataset/portfolio_french": Case(
        ["task=portfolio dataset.region=europe", "task=portfolio dataset.region=japan"], 2
    ),
    "portfolio/four_periods": Case(["task=portfolio/four_periods"], 6),
    "policy_evaluation": Case(["task=policy_evaluation"], 1),
    "by_dataset/mean_variance_synthetic": Case(["task=mean_variance"], 2),
    "mean_variance/large": Case(["task=mean_variance/large"], 2),
    "sne": Case(["task=sne"], 1),
    "dro": Case(["task=dro"], 1, has_heavy_tails=True),
    "dro/batch_1": Case(["task=dro/batch_1"], 3, has_heavy_tails=True),
    "dro/batch_4": Case(["task=dro/batch_4"], 3, has_heavy_tails=True),
    "dro/batch_16": Case(["task=dro/batch_16"], 2, has_heavy_tails=True),
    "dro/batch_64": Case(["task=dro/batch_64"], 1, has_heavy_tails=True),
}
"""By directory under ``conf/tuned``."""

Range = tuple[float, float]
Point = dict[str, float]
"""A trial's settings on the scale of the search, on which a decay rate τ is 1 − τ."""

DECAY_RATES = {"tau", "beta1", "beta2"}
STEP_SIZES = ("gamma", "lam", "scale", "lr")
STEP_SIZE_FACTOR = 30
"""The initial range of a step size extends this factor to both sides of its shipped value."""
INITIAL_RANGES: dict[str, Range] = {
    "m": (3, 5000),
    "c1": (0.02, 10),
    "c2": (0.02, 10),
    "v_weight": (5e-4, 0.999),
    "tau": (5e-4, 0.5),
    "rho": (1e-5, 1),
    "beta1": (5e-3, 0.999),
    "beta2": (5e-4, 0.5),
    "eps": (1e-9, 1),
    "pairs": (1, 128),
    "epsilon": (1e-4, 0.05),
}
LIMITS: dict[str, Range] = {
    "v_weight": (0, 0.999),
    **dict.fromkeys(DECAY_RATES, (0, 0.999)),
    "pairs": (1, math.inf),
    "epsilon": (0, 1),
}
"""The valid values of the settings that cannot be any positive number."""
EDGE_FACTOR = 1.2
"""A value within this factor of a bound is on the edge of its range."""
MARGIN_FACTOR = 5
"""A range is widened until it extends this factor to both sides of the best value so far."""


def list_searched_settings(job: Job) -> list[str]:
    """Return the numeric settings that affect the job's method and do not define it."""
    ignored = job.method.find_ignored_settings(job.task.traits)
    values = job.method.model_dump()
    if values.get("v_weight") == 1:  # An average of the gradient would turn SCGDA into PDSCA.
        del values["v_weight"]
    keys = [*STEP_SIZES, *INITIAL_RANGES]
    return [key for key in keys if values.get(key) is not None and key not in ignored]


def widen_ranges(ranges: dict[str, Range], point: Point) -> dict[str, Range]:
    """Return ``ranges``, widened to hold ``point`` with a margin of ``MARGIN_FACTOR``."""
    widened = {}
    for key, (low, high) in ranges.items():
        min_value, max_value = LIMITS.get(key, (0, math.inf))
        widened[key] = (
            max(min_value, min(low, point[key] / MARGIN_FACTOR)),
            min(max_value, max(high, point[key] * MARGIN_FACTOR)),
        )
    return widened


def find_edge_settings(ranges: dict[str, Range], point: Point) -> list[str]:
    """Return the settings of ``point`` that are next to a bound, unless it is in ``LIMITS``."""
    return [
        key
        for key, bounds in ranges.items()
        for bound in set(bounds) - set(LIMITS.get(key, ()))
        if 1 / EDGE_FACTOR < point[key] / bound < EDGE_FACTOR
    ]


def convert_to_settings(point: Point) -> dict[str, Any]:
    """Return the method settings of ``point``, with three significant digits.

    ``pairs`` and 1/``epsilon`` become powers of two, so that more trials can run together.
    """
    settings: dict[str, Any] = {key: float(f"{value:.3g}") for key, value in point.items()}
    for key in DECAY_RATES & settings.keys():
        settings[key] = round(1 - settings[key], 12)
    for key in {"pairs", "epsilon"} & settings.keys():
        settings[key] = 2 ** round(math.log2(settings[key]))
    return settings


@torch.inference_mode()
def compute_losses(job: Job, methods: Sequence[Method]) -> np.ndarray:
    """Return the mean final loss of each method on the job's seeds; inf if a seed diverges."""
    indices_by_key: dict[Hashable, list[int]] = defaultdict(list)
    for index, method in enumerate(methods):
        indices_by_key[get_stacking_key(method)].append(index)
    data = job.dataset.load(job.options.data_dir)
    seeds = job.options.seeds
    steps = job.options.trainer.steps or 0
    trial = job.build_trial(seeds, data, job.resolve_device())
    max_queries = steps * 2 * (2 * trial.inner_samples + max(1, trial.outer_samples))
    stack_size = max(1, MAX_JACOBIAN_ENTRIES // (trial.jacobian_entries * len(seeds)))
    losses = np.empty(len(methods))
    for stackable_indices in indices_by_key.values():
        for indices in batched(stackable_indices, stack_size):
            trial = job.build_trial(seeds * len(indices), data, job.resolve_device())
            method = stack_methods([methods[index] for index in indices for _ in seeds])
            state = method.start(trial)
            while state.t < steps and state.queries < max_queries:
                state = method.step(trial, state, steps)
                trial.observe(state)
                if state.t % 100 == 0 and not state.is_finite().any():
                    break
            assert isinstance(trial, ExactTrial)
            metrics = trial.measure(state)
            values = metrics.get("mean_grad_norm", metrics.get("gap", metrics["objective"]))
            losses[list(indices)] = values.view(len(indices), -1).mean(1).numpy()
    return np.where(np.isfinite(losses), losses.clip(min=MIN_LOSS), math.inf)


def propose_points(
    ranges: dict[str, Range], history: Sequence[tuple[float, Point]], count: int
) -> list[Point]:
    """Return ``count`` new points in ``ranges``, given the loss of each point in ``history``."""
    space: dict[str, Any] = {
        key: FloatDistribution(low, high, log=True) for key, (low, high) in ranges.items()
    }
    # A study's search space is fixed, so each batch gets a new study with the earlier trials.
    sampler = optuna.samplers.TPESampler(seed=len(history), multivariate=True, constant_liar=True)
    study = optuna.create_study(sampler=sampler)
    study.add_trials(
        optuna.create_trial(params=point, distributions=space, value=loss)
        for loss, point in history
    )
    return [study.ask(space).params for _ in range(count)]


def confirm_step_size(overrides: Sequence[str], settings: dict[str, Any]) -> dict[str, Any]:
    """Return ``settings`` with the fraction of its step size that is best on many new seeds."""
    job = compose_job(*overrides, f"seeds={CONFIRMATION_SEEDS}")
    key = next(key for key in STEP_SIZES if key in settings)
    candidates = [
        settings | convert_to_settings({key: settings[key] * factor})
        for factor in CONFIRMATION_FACTORS
    ]
    losses = compute_losses(job, [resolve_method(job.method, values) for values in candidates])
    return candidates[losses.argmin()]


def search_settings(
    case_name: str, method_name: str, overrides: Sequence[str], trial_count: int
) -> dict[str, Any]:
    """Print and return the best settings of ``trial_count`` trials.

    Raises:
        SystemExit: Every trial diverged.
    """
    case = CASES[case_name]
    seeds = list(range(FIRST_SEED, FIRST_SEED + case.seed_count))
    overrides = [f"method={method_name}", f"seeds={seeds}", *overrides]
    if case_name == "policy_evaluation" and method_name in ("ascgd", "csvrg", "sc_scsg"):
        overrides.append("task.robust=false")
    jobs = [compose_job(*problem.split(), *overrides) for problem in case.problems]
    method = jobs[0].method
    best_point = {key: getattr(method, key) for key in list_searched_settings(jobs[0])}
    best_point |= {key: 1 - best_point[key] for key in DECAY_RATES & best_point.keys()}
    ranges = {
        key: INITIAL_RANGES.get(key, (value / STEP_SIZE_FACTOR, value * STEP_SIZE_FACTOR))
        for key, value in best_point.items()
    }
    history: list[tuple[float, Point]] = []
    while len(history) < trial_count:
        ranges = widen_ranges(ranges, best_point)
        count = min(TRIALS_PER_BATCH, trial_count - len(history))
        points = propose_points(ranges, history, count)
        if not history:
            points[0] = best_point
        methods = [resolve_method(method, convert_to_settings(point)) for point in points]
        losses = np.exp(np.log([compute_losses(job, methods) for job in jobs]).mean(0))
        history += zip(losses.tolist(), points, strict=True)
        best_loss, best_point = min(history, key=lambda entry: entry[0])
    name = f"{case_name}/{method_name}"
    if math.isinf(best_loss):
        raise SystemExit(f"error: all {trial_count} trials of {name} diverged")
    settings = convert_to_settings(best_point)
    if case.has_heavy_tails:
        settings = confirm_step_size([*case.problems[0].split(), *overrides], settings)
    print(f"{name}: loss {history[0][0]:.4g} to {best_loss:.4g} with {settings}", flush=True)
    for key in find_edge_settings(ranges, best_point):
        print(f"warning: {key} of {name} is on the edge of its range; tune again", flush=True)
    return settings


def write_settings(
    case_name: str, method_name: str, settings: dict[str, Any], trial_count: int
) -> None:
    """Update a file in ``conf/tuned``. It keeps settings that only other task options use."""
    previous_settings = load_preset(f"tuned/{case_name}", method_name)["method"]
    header = f"# @package _global_\n# From scripts/tune.py, with {trial_count} trials.\n"
    path = CONFIG_DIRECTORY / "tuned" / case_name / f"{method_name}.yaml"
    path.write_text(header + yaml.dump({"method": previous_settings | settings}), encoding="utf-8")


def main(argv: Sequence[str] | None = None) -> None:
    """Run the command with ``argv``, by default the arguments of the process."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "arguments", nargs="*", help="CASE, CASE/METHOD or KEY=VALUE; by default, every case"
    )
    parser.add_argument("--trials", type=int, default=100, help="for each method")
    options = parser.parse_intermixed_args(argv)
    if options.trials < 1:
        parser.error(f"--trials must be at least 1, not {options.trials}")
    overrides = [argument for argument in options.arguments if "=" in argument]
    searches = [(case, method) for case in CASES for method in list_presets(f"tuned/{case}")]
    selected = []
    for name in [argument for argument in options.arguments if "=" not in argument] or CASES:
        matches = [search for search in searches if name in (search[0], "/".join(search))]
        if not matches:
            parser.error(f"{name} is not CASE or CASE/METHOD; the cases are {', '.join(CASES)}")
        selected += matches
    torch.set_num_threads(1)
    configure_malloc()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    for case_name, method_name in selected:
        settings = search_settings(case_name, method_name, overrides, options.trials)
        write_settings(case_name, method_name, settings, options.trials)


if __name__ == "__main__":
    main()
