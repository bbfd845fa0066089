"""Run a method on a ``Compositional`` problem, with step sizes that pilot runs choose."""

import logging
import math
import warnings
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple

from torch import Tensor

from nstorm.compositional import Compositional
from nstorm.errors import InputError
from nstorm.library.method import resolve_method
from nstorm.library.objective_estimate import estimate_objective, is_worse
from nstorm.methods import DoubleLoop, Method, SingleLoop
from nstorm.problem import State

logger = logging.getLogger(__name__)

_FINITE_CHECK_INTERVAL = 100
"""In steps. Each check synchronises with the device."""
_MIN_PILOT_STEPS = 50
_PILOT_FRACTION = 0.1
_GRID_RATIO = 4.0
_MAX_GRID_INDEX = 16
_RELATIVE_TIE = 1e-5
_MAX_ATTEMPTS = 3
_MAX_LOST_PROGRESS = 0.1
"""A run is repeated with a smaller step size if it loses this much of its pilot's progress."""


class Solution(NamedTuple):
    """An iterate, and the cost of the run that reached it, without pilot runs.

    Attributes:
        x: The primal variable: a tensor with the shape of ``x0``, or the module ``x0`` itself.
        y: The dual variable, with the shape of ``y0``, or None.
        steps: The number of completed steps.
        samples: The number of samples drawn.
        queries: The number of oracle queries made.
    """

    x: Any
    y: Tensor | None
    steps: int
    samples: int
    queries: int


Callback = Callable[[Solution], object]


def solve(
    problem: Compositional,
    method: str | Method = "ada_nstorm",
    *,
    steps: int,
    callback: Callback | None = None,
    **settings: Any,
) -> Solution:
    """Run ``method`` on ``problem`` and return the last iterate.

    Unless a step size is given, short pilot runs choose it, and it decays linearly. If the last
    iterate is worse than the start, this warns and returns the start. A module ``x0`` receives the
    result, or keeps its initial weights if this raises.

    Args:
        problem: The problem to solve.
        method: The name of a file in ``conf/method``, or a ``Method``, which is used as it is.
        steps: The number of steps.
        callback: Called with the iterate after every step, except those of pilot runs.
        settings: Overrides of the method's settings, such as ``gamma``.

    Raises:
        InputError: A setting is invalid, or the method cannot solve the problem.
        FloatingPointError: The run diverged.
    """
    if steps < 1:
        raise InputError(f"steps must be at least 1, not {steps}")
    solver = resolve_method(method, settings)
    start = solver.start(problem)
    searched_keys = [] if isinstance(method, Method) else _list_unset_step_sizes(solver, settings)
    try:
        if searched_keys:
            solver = resolve_method(method, {"schedule": "linear"}, settings)
            keys = searched_keys if problem.traits.dual else searched_keys[:1]
            state = _search_and_run(problem, solver, steps, callback, keys)
        else:
            state = _run_method(problem, solver, steps, callback)
        if is_worse(problem, state.x, start.x, state.y):
            warnings.warn(
                f"{solver.name} ended at a higher objective than it started from, so solve returns "
                "the initial point: reduce the step sizes, or raise steps or batch_size",
                RuntimeWarning,
                stacklevel=2,
            )
            state = State(start.x, start.y, {}, state.t, state.samples, state.queries)
    except BaseException:
        problem.export_point(problem.x0)
        raise
    return _build_solution(problem, state)


def _list_unset_step_sizes(solver: Method, settings: dict[str, Any]) -> list[str]:
    """Return the settings to search for: that of x first, or none if the user has set it."""
    if isinstance(solver, SingleLoop) and "gamma" not in settings:
        return ["gamma"] if "lam" in settings else ["gamma", "lam"]
    if isinstance(solver, DoubleLoop) and not settings.keys() & {"eta", "scale"}:
        return ["scale"]
    return []


def _run_method(
    problem: Compositional, solver: Method, steps: int, callback: Callback | None
) -> State:
    for state in _iterate_states(problem, solver, steps):
        if callback:
            callback(_build_solution(problem, state))
    return state


def _iterate_states(problem: Compositional, solver: Method, steps: int) -> Iterator[State]:
    state = solver.start(problem)
    for _ in range(steps):
        state = solver.step(problem, state, steps)
        is_check_due = state.t % _FINITE_CHECK_INTERVAL == 0 or state.t == steps
        if is_check_due and not state.is_finite().all():
            raise FloatingPointError(
                f"{solver.name} diverged within {state.t} steps: reduce the step sizes, and check "
                "that f is defined for every value that a noisy estimate of g can take"
            )
        yield state


def _search_and_run(
    problem: Compositional, solver: Method, steps: int, callback: Callback | None, keys: list[str]
) -> State:
    """Choose the step sizes ``keys`` by pilot runs, and return the best full run's last state."""
    pilot_steps = min(steps, max(_MIN_PILOT_STEPS, round(_PILOT_FRACTION * steps)))

    # With a dual, an oscillating run may pass close to the solution by chance at any one step.
    scored_steps = {pilot_steps, round(0.6 * pilot_steps)} if problem.traits.dual else {pilot_steps}

    def compute_merit(state: State) -> float:
        return sum(estimate_objective(problem, state.x, state.y))

    @cache
    def run_pilot(candidate: Method) -> float:
        try:
            states = _iterate_states(problem, candidate, pilot_steps)
            return max(compute_merit(state) for state in states if state.t in scored_steps)
        except (ArithmeticError, RuntimeError, ValueError):
            return math.inf  # Outside the domain of g or f. The full run raises any other error.

    initial_merit = compute_merit(solver.start(problem))
    for key in [*keys, keys[0]]:
        solver = _search_step_size(run_pilot, solver, key, initial_merit)
    pilot_merit = min(run_pilot(solver), initial_merit)
    target_merit = _MAX_LOST_PROGRESS * initial_merit + (1 - _MAX_LOST_PROGRESS) * pilot_merit
    if not problem.traits.dual and any(source is not None for source in problem.sources.values()):
        # Under noise, the best step size of a minimisation falls as 1/√steps.
        solver = _scale_settings(solver, keys, math.sqrt(pilot_steps / steps))
    results: list[tuple[float, State]] = []
    for attempt in range(1, _MAX_ATTEMPTS + 1):
        logger.info("running %s with %s", solver.name, solver.model_dump(include=set(keys)))
        try:
            state = _run_method(problem, solver, steps, callback)
        except FloatingPointError:
            if attempt == _MAX_ATTEMPTS and not results:
                raise
        else:
            results.append((compute_merit(state), state))
            if not _exceeds(results[-1][0], target_merit):
                break
        solver = _scale_settings(solver, keys, 1 / _GRID_RATIO)
    return min(results, key=lambda result: result[0])[1]


def _search_step_size(
    run_pilot: Callable[[Method], float], solver: Method, key: str, initial_merit: float
) -> Method:
    """Return ``solver`` with the best value of ``key`` on a geometric grid.

    The search moves up and then down, each time until two values are worse than the best.
    """
    best = solver
    for direction in (1, -1):
        miss_count = 0
        for index in range(1, _MAX_GRID_INDEX + 1):
            candidate = _scale_settings(solver, [key], _GRID_RATIO ** (direction * index))
            merit = run_pilot(candidate)
            has_failed = merit == math.inf or _exceeds(merit, initial_merit)
            if merit < run_pilot(best):
                best = candidate
            elif direction == 1:
                miss_count += 2 if has_failed else _exceeds(merit, run_pilot(best))
            elif run_pilot(best) < math.inf and not _exceeds(run_pilot(best), initial_merit):
                miss_count += 1
            if miss_count >= 2:
                break
    return best


def _scale_settings(solver: Method, keys: list[str], factor: float) -> Method:
    return solver.model_copy(update={key: getattr(solver, key) * factor for key in keys})


def _exceeds(value: float, reference: float) -> bool:
    return value > reference + _RELATIVE_TIE * abs(reference)


def _build_solution(problem: Compositional, state: State) -> Solution:
    y = None if state.y is None or problem.y0 is None else state.y.view(problem.y0.shape)
    return Solution(problem.export_point(state.x), y, state.t, state.samples, state.queries)
