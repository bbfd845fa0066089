"""Expand a preset's grids and the command line into the overrides of each job."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, ValueType

from nstorm.errors import InputError

Grid = dict[str, list[str]]
"""For each key, one override for each of its values."""


def expand_grids(
    parser: OverridesParser,
    grids: Sequence[Mapping[str, Any]],
    arguments: Sequence[str],
    *,
    is_search: bool = False,
) -> list[tuple[str, ...]]:
    """Return the overrides of each job: the union of the grids' Cartesian products.

    Args:
        parser: Hydra's parser.
        grids: The preset's grids, as keys with values in Hydra's sweep syntax.
        arguments: The command line's overrides, which replace the grids' values. If all grids set
            a key, and to different values, each value selects the grids that have it.
        is_search: Whether to leave the overrides that define a search space unexpanded.

    Raises:
        InputError: If an override cannot be expanded, or fits none of the grids.
    """

    def parse_grid(overrides: Sequence[str]) -> Grid:
        return {
            override.get_key_element(): _expand_override(override, is_search=is_search)
            for override in parser.parse_overrides(list(overrides))
        }

    replacements = parse_grid(arguments)
    selected = [parse_grid([f"{key}={value}" for key, value in grid.items()]) for grid in grids]
    for key in [key for key in selected[0] if key in replacements]:
        if all(key in grid for grid in selected):
            selected = _select_grids(selected, key, replacements.pop(key))
    jobs: dict[frozenset[str], tuple[str, ...]] = {}
    for grid in selected:
        for overrides in itertools.product(*(grid | replacements).values()):
            jobs.setdefault(frozenset(overrides), overrides)
    return list(jobs.values())


def is_search_space(override: Override) -> bool:
    """Return whether ``override`` uses ``interval``, ``range`` or ``choice``, not bare commas."""
    return override.value_type in (
        ValueType.INTERVAL_SWEEP,
        ValueType.RANGE_SWEEP,
        ValueType.CHOICE_SWEEP,
    )


def _expand_override(override: Override, *, is_search: bool) -> list[str]:
    if not override.is_sweep_override() or (is_search and is_search_space(override)):
        return [str(override.input_line)]
    if not override.is_discrete_sweep():
        raise InputError(f"{override.input_line} needs hydra.sweeper.trials, the search's budget")
    overrides = [f"{override.get_key_element()}={v}" for v in override.sweep_string_iterator()]
    if not overrides:
        raise InputError(f"{override.input_line} has no values")
    return overrides


def _select_grids(grids: list[Grid], key: str, overrides: list[str]) -> list[Grid]:
    """Return the grids that ``overrides`` of ``key`` apply to, each with its share of them."""
    if all(grid[key] == grids[0][key] for grid in grids):
        return [grid | {key: overrides} for grid in grids]
    known_overrides = {override for grid in grids for override in grid[key]}
    selected = []
    for grid in grids:
        # A grid's method.* entries are meant for its own methods, and likewise for other groups.
        accepts_new_values = not any(other_key.startswith(f"{key}.") for other_key in grid)
        matches = [
            override
            for override in overrides
            if override in grid[key] or (accepts_new_values and override not in known_overrides)
        ]
        if matches:
            selected.append(grid | {key: matches})
    for override in overrides:
        if not any(override in grid[key] for grid in selected):
            raise InputError(
                f"{override} fits no grid of the experiment, which has settings for "
                f"{', '.join(sorted(known_overrides))}. To drop its grids, "
                "add 'hydra.sweeper.grids=[]'"
            )
    return selected


def name_jobs(jobs: Sequence[Sequence[str]]) -> list[str]:
    """Return, for each job's overrides, those that not all jobs share."""
    shared = set.intersection(*map(set, jobs))
    return [" ".join(override for override in job if override not in shared) for job in jobs]
