"""Assign groups of images to splits, and store the assignments by content digest.

An assigned image never changes its split: not when images are added, renamed or moved.
"""

import hashlib
import json
import os
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from nstorm.data.splits import SPLIT_NAMES
from nstorm.errors import InputError


class Sample(NamedTuple):
    """One distinct file content. Samples with equal ``group_id`` must share a split."""

    digest: str
    class_name: str
    group_id: int


def assign_splits(
    samples: Sequence[Sample], shares: Mapping[str, float], stored: Mapping[str, str], seed: int
) -> dict[str, str]:
    """Return the split of each sample's group, by digest.

    A group with a stored member takes that member's split. New groups fill each class up to its
    shares, so the splits are stratified, and the remainder goes to ``train``.

    Args:
        samples: The samples, in any order.
        shares: The share of each class for the held-out splits, in the order to fill them.
        stored: Earlier assignments by digest. Where they divide a group, the member with the
            smallest digest decides, and the result differs from ``stored`` for some others.
        seed: Seeds the order of new groups.
    """
    group_digests: dict[int, list[str]] = defaultdict(list)
    group_sizes_by_class: dict[str, Counter[int]] = defaultdict(Counter)
    group_splits: dict[int, str] = {}
    for sample in sorted(samples):
        group_digests[sample.group_id].append(sample.digest)
        group_sizes_by_class[sample.class_name][sample.group_id] += 1
        if sample.digest in stored:
            group_splits.setdefault(sample.group_id, stored[sample.digest])

    def compute_shuffle_key(group_id: int) -> bytes:
        return hashlib.sha256(f"{seed}{group_digests[group_id][0]}".encode()).digest()

    # The rarest class chooses first, because a group may hold several classes.
    for _, group_sizes in sorted(
        group_sizes_by_class.items(), key=lambda item: (item[1].total(), item[0])
    ):
        new_groups = group_sizes.keys() - group_splits.keys()
        candidates = sorted(new_groups, key=compute_shuffle_key, reverse=True)
        _fill_splits(group_splits, candidates, group_sizes, shares)
    return {sample.digest: group_splits[sample.group_id] for sample in samples}


def _fill_splits(
    group_splits: dict[int, str],
    candidates: list[int],
    group_sizes: Counter[int],
    shares: Mapping[str, float],
) -> None:
    """Add one class's ``candidates`` to ``group_splits``, keeping at least one for training."""
    counts: Counter[str] = Counter()
    for group_id in group_sizes.keys() & group_splits.keys():
        counts[group_splits[group_id]] += group_sizes[group_id]
    total = group_sizes.total()
    for split, share in shares.items():
        target = max(round(share * total), int(split == "test" and total > 1))
        max_group_count = len(candidates) - (0 if counts["train"] else 1)
        selected: list[int] = []
        for group_id in candidates:
            is_closer_to_target = group_sizes[group_id] < 2 * (target - counts[split])
            if is_closer_to_target and len(selected) < max_group_count:
                selected.append(group_id)
                counts[split] += group_sizes[group_id]
        if target and not counts[split] and max_group_count > 0:
            selected.append(min(candidates, key=group_sizes.__getitem__))
        group_splits |= dict.fromkeys(selected, split)
        candidates = [group_id for group_id in candidates if group_id not in group_splits]
    group_splits |= dict.fromkeys(candidates, "train")


def get_assignments_path(directory: Path, shares: Mapping[str, float], seed: int) -> Path:
    """Return the file in a cache ``directory`` that stores the assignments for these settings."""
    shares_text = "_".join(f"{split}{share:g}" for split, share in shares.items())
    return directory / f"splits_{seed}_{shares_text}.json"


def read_assignments(path: Path) -> dict[str, str]:
    """Return the splits by digest that ``path`` stores, or none if it does not exist.

    Raises:
        InputError: If the file is damaged.
    """
    try:
        assignments = json.loads(path.read_bytes()) if path.exists() else {}
        if all(split in SPLIT_NAMES for split in assignments.values()):
            return assignments
    except (ValueError, AttributeError):
        pass
    raise InputError(f"{path} is damaged; restore it, or delete it to draw its splits again")


def inherit_assignments(path: Path, stored: dict[str, str], digests: set[str]) -> dict[str, str]:
    """Extend ``stored``, read from ``path``, with the splits of ``digests`` in sibling caches.

    A cache directory is named after the dataset's location, so a moved dataset finds its
    assignments in a sibling. The sibling that knows the most digests, and then the newest, takes
    precedence. A sibling that contradicts the assignments so far is of another dataset.

    Raises:
        InputError: If a sibling's file is damaged.
    """
    if digests <= stored.keys():
        return stored
    paths = sorted(path.parent.parent.glob(f"*/{path.name}"), key=os.path.getmtime, reverse=True)
    siblings = [
        {digest: split for digest, split in read_assignments(sibling).items() if digest in digests}
        for sibling in paths
    ]
    assignments = dict(stored)
    for sibling in sorted(siblings, key=len, reverse=True):
        if all(assignments.get(digest, split) == split for digest, split in sibling.items()):
            assignments |= sibling
    return assignments
