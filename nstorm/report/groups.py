"""Pool runs that differ only in their seed, and select among the resulting groups."""

import json
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from nstorm.report.loading import Run
from nstorm.report.names import (
    DISPLAY_NAMES,
    format_count,
    format_percentage,
    format_value,
    get_method_order,
    join_nonempty,
)
from nstorm.storage.records import RunResult

SEARCH_SUFFIX = "_tuning"
_MISSING = object()


@dataclass(frozen=True, eq=False)
class Group:
    """The runs of one configuration.

    Attributes:
        settings: The dotted settings, and ``code`` for the version of the code. A setting that was
            added after release 0.1.0 is absent while it has its default value.
        runs: The finished runs, sorted by seed.
        diverged_count: The number of seeds that diverged.
        experiments: The experiment labels of any of the runs.
        result: The result of one run, for the fields that all seeds share.
        names: Display names of methods, tasks and datasets.
        data_variant: The settings that distinguish this data from other data with the same label.
    """

    settings: dict[str, Any]
    runs: list[Run]
    diverged_count: int
    experiments: frozenset[str]
    result: RunResult
    names: Mapping[str, str]
    data_variant: str = ""

    @property
    def task(self) -> str:
        """The task's config name."""
        return self.result.task

    @property
    def method(self) -> str:
        """The method's config name."""
        return self.result.method

    @property
    def imratio(self) -> float | None:
        """The fraction of positives, or None if the classes were not subsampled."""
        return self.settings.get("dataset.imratio")

    @property
    def dataset(self) -> str:
        """The data label without the imbalance ratio, such as ``cifar10`` or ``cifar10-proxy``."""
        head, ratio, tail = self.result.data_label.rpartition(f"-{self.imratio or 0:g}")
        return head + tail if self.imratio and ratio else self.result.data_label

    @property
    def task_name(self) -> str:
        """The task's display name."""
        return self.names.get(self.task, self.task)

    @property
    def method_name(self) -> str:
        """The method's display name."""
        return self.names.get(self.method, self.method)

    @property
    def dataset_name(self) -> str:
        """The dataset's display name."""
        base = self.dataset.removesuffix("-proxy")
        default = self.names.get(base, base) + ("" if base == self.dataset else " proxy")
        return self.names.get(self.dataset, default)

    @property
    def data_name(self) -> str:
        """The display name with the imbalance ratio and variant, such as "CIFAR10, 10%"."""
        ratio = format_percentage(self.imratio) if self.is_classifier else ""
        return join_nonempty(self.dataset_name, ratio, self.data_variant)

    @property
    def is_classifier(self) -> bool:
        """Whether the runs are measured by AUC."""
        return self.result.headline == "test_auc"

    @property
    def is_search_only(self) -> bool:
        """Whether every experiment label marks a search, so that test metrics stay hidden."""
        return _is_search_only(self.experiments)

    @property
    def selection_metric(self) -> str:
        """The metric that ranks groups. It is never computed on the test set."""
        return "val_auc" if self.is_classifier else self.result.headline

    @property
    def budget(self) -> tuple[str, float]:
        """The unit, "epoch" or "step", and the number of them."""
        unit = "step" if "trainer.steps" in self.settings else "epoch"
        return unit, self.settings[f"trainer.{unit}s"]

    @property
    def budget_name(self) -> str:
        """The budget as text, such as "100 epochs"."""
        if self.is_classifier and self.result.status == "finished" and self.result.steps == 0:
            return "frozen features"
        unit, count = self.budget
        return format_count(count, unit)

    @property
    def evaluation_note(self) -> str:
        """How often the runs were evaluated if that was less than once per epoch, or else ""."""
        unit, count = self.budget
        evaluation_count = self.settings.get("trainer.evaluations", count)
        if unit != "epoch" or evaluation_count >= count:
            return ""
        if evaluation_count == 1:
            return "evaluated once"
        return f"evaluated every {count / evaluation_count:.3g} epochs"

    @cached_property
    def data_key(self) -> tuple[str, str]:
        """The data label and all dataset settings. Equal keys mean equal data."""
        return self.result.data_label, _serialize(self.select_settings("dataset."))

    @property
    def problem_settings(self) -> dict[str, Any]:
        """The task settings that can change the objective. A classifier's AUC depends on none."""
        return {} if self.is_classifier else self.select_settings("task.")

    @cached_property
    def problem_key(self) -> tuple[str, tuple[str, str], str]:
        """The task, data and problem settings. Only groups with equal keys are comparable."""
        return self.task, self.data_key, _serialize(self.problem_settings)

    @cached_property
    def rank(self) -> tuple[bool, float]:
        """A sort key for the selection metric: best first, and groups with diverged seeds last."""
        values = self.get_values(self.selection_metric)
        sign = -1 if self.is_classifier else 1
        return self.diverged_count > 0, sign * values.mean() if len(values) else np.inf

    def select_settings(self, *prefixes: str) -> dict[str, Any]:
        """Return the settings whose key starts with one of ``prefixes``."""
        return {key: value for key, value in self.settings.items() if key.startswith(prefixes)}

    def get_values_by_seed(self, metric: str) -> dict[int, float]:
        """Return the final value of ``metric`` for each finished seed that has one."""
        values = {run.result.seed: run.result.metrics.get(metric) for run in self.runs}
        return {seed: value for seed, value in values.items() if value is not None}

    def get_values(self, metric: str) -> np.ndarray:
        """Return the final values of ``metric``, with shape (seeds,)."""
        return np.array(list(self.get_values_by_seed(metric).values()), dtype=float)

    def get_curves(self, *columns: str) -> np.ndarray | None:
        """Return columns of ``metrics.csv``, with shape (columns, seeds, evaluations).

        Only runs that have all ``columns`` are included, at the steps where all of those runs were
        evaluated. Returns None if there is no such run.
        """
        tables = [run.curves for run in self.runs if run.curves.keys() >= set(columns)]
        if not tables:
            return None
        steps = list(set.intersection(*(set(table["step"]) for table in tables)))
        return np.array(
            [[table[key][np.isin(table["step"], steps)] for table in tables] for key in columns]
        )


def pool_runs(runs: Iterable[Run], names: Mapping[str, str] | None = None) -> list[Group]:
    """Pool runs with equal settings and code. A second copy of a run counts once.

    The seeds that a search selected its winner on stay apart from the winner's other seeds.

    Args:
        runs: Finished and diverged runs.
        names: Display names that override the defaults.
    """
    all_names = {**DISPLAY_NAMES, **(names or {})}
    pools = group_by(
        runs,
        lambda run: (
            _serialize(_get_pooling_settings(run)),
            _is_search_only(run.stored.experiments),
        ),
    )
    return _set_data_variants([_create_group(pool, all_names) for _, pool in sorted(pools.items())])


def _set_data_variants(groups: list[Group]) -> list[Group]:
    named_groups = []
    for same_label in group_by(groups, lambda group: (group.task, group.data_key[0])).values():
        settings = [group.select_settings("dataset.") for group in same_label]
        keys = find_varying_keys(settings)
        keys = [key for key in keys if key != "dataset.checksum"] or keys
        named_groups += [
            replace(group, data_variant=format_settings(group.settings, keys, "dataset."))
            for group in same_label
        ]
    return named_groups


def _is_search_only(labels: Collection[str]) -> bool:
    return bool(labels) and all(label.endswith(SEARCH_SUFFIX) for label in labels)


def _serialize(settings: dict[str, Any]) -> str:
    return json.dumps(settings, sort_keys=True)


def _get_pooling_settings(run: Run) -> dict[str, Any]:
    return run.result.settings | {"code": run.result.code}


def _create_group(runs: list[Run], names: Mapping[str, str]) -> Group:
    runs_by_seed = {run.result.seed: run for run in runs}
    finished = [run for _, run in sorted(runs_by_seed.items()) if run.result.status == "finished"]
    return Group(
        settings=_get_pooling_settings(runs[0]),
        runs=finished,
        diverged_count=len(runs_by_seed) - len(finished),
        experiments=frozenset().union(*(run.stored.experiments for run in runs)),
        result=(finished or runs)[0].result,
        names=names,
    )


def group_by[T, K: Hashable](items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    """Partition ``items`` by ``key``, preserving their order."""
    partitions = defaultdict(list)
    for item in items:
        partitions[key(item)].append(item)
    return dict(partitions)


def select_experiment(groups: Iterable[Group], label: str) -> list[Group]:
    """Return the groups with the experiment label ``label``, with data variants among those."""
    return _set_data_variants([group for group in groups if label in group.experiments])


def select_best_per_method(
    groups: Iterable[Group], *, prefer_every_epoch: bool = False
) -> list[Group]:
    """Return each method's best group by the selection metric, in the methods' display order.

    Args:
        groups: Groups on one problem.
        prefer_every_epoch: Whether groups that were evaluated every epoch take precedence.
    """
    best_groups = [
        min(same, key=lambda g: (prefer_every_epoch and bool(g.evaluation_note), g.rank))
        for same in group_by(groups, lambda group: group.method).values()
    ]
    return sorted(best_groups, key=lambda group: get_method_order(group.method))


def restrict_to_shared_seeds(groups: Sequence[Group]) -> list[Group]:
    """Keep only the seeds that finished in every group, or all of them if there is no such seed."""
    groups = [group for group in groups if group.runs]
    seed_sets = [{run.result.seed for run in group.runs} for group in groups]
    seeds = set.intersection(*seed_sets) if seed_sets else set()
    return [
        replace(group, runs=[run for run in group.runs if run.result.seed in seeds] or group.runs)
        for group in groups
    ]


def find_varying_keys(settings: Sequence[Mapping[str, Any]]) -> list[str]:
    """Return the keys whose value is not the same in all mappings. An absent key is a value."""
    keys = dict.fromkeys(key for mapping in settings for key in mapping)
    return [
        key
        for key in keys
        if any(mapping.get(key, _MISSING) != settings[0].get(key, _MISSING) for mapping in settings)
    ]


def format_settings(settings: Mapping[str, Any], keys: Iterable[str], prefix: str) -> str:
    """Format those of ``keys`` that are in ``settings`` as ``key=value``, without ``prefix``."""
    return " ".join(
        f"{key.removeprefix(prefix)}={format_value(settings[key])}"
        for key in keys
        if key in settings
    )


def describe_differences(groups: Sequence[Group]) -> dict[Group, str]:
    """Return the settings that distinguish each group from the others.

    Every method has its own tuned values, so a method's settings are compared only among the
    groups of that method.
    """
    prefixes = ("dataset.", "model.", "task.", "trainer.")
    shared_keys = find_varying_keys([group.select_settings(*prefixes) for group in groups])
    method_keys = {
        method: find_varying_keys([group.settings for group in same])
        for method, same in group_by(groups, lambda group: group.method).items()
    }
    hidden_keys = {"model.checksum"} if "model.name" in shared_keys else set()
    descriptions = {}
    for group in groups:
        keys = dict.fromkeys([*method_keys[group.method], *shared_keys])
        visible_keys = [key for key in keys if key not in hidden_keys]
        descriptions[group] = format_settings(group.settings, visible_keys, "method.")
    return descriptions


def describe_problems(groups: Sequence[Group]) -> dict[Group, str]:
    """Return the task settings that distinguish each group's problem from others of its task."""
    descriptions: dict[Group, str] = {}
    for same_task in group_by(groups, lambda group: group.task).values():
        keys = find_varying_keys([group.problem_settings for group in same_task])
        descriptions |= {g: format_settings(g.settings, keys, "task.") for g in same_task}
    return descriptions


def split_by_problem(groups: Sequence[Group]) -> list[list[Group]]:
    """Partition groups into lists of comparable groups, in a stable order."""
    return [same for _, same in sorted(group_by(groups, lambda g: g.problem_key).items())]
