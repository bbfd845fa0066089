from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from nstorm.data.images.assignment import Sample, assign_splits

SHARES = {"test": 0.2, "val": 0.15}
CLASS_NAMES = st.sampled_from(["ok", "dent", "scratch"])
SEEDS = st.integers(0, 9)


@st.composite
def draw_samples(draw):
    rows = draw(st.lists(st.tuples(CLASS_NAMES, st.integers(0, 25)), min_size=1, max_size=80))
    return [Sample(f"digest{index}", *row) for index, row in enumerate(rows)]


def count_divided_groups(samples, splits):
    pairs = {(sample.group_id, splits[sample.digest]) for sample in samples}
    return len(pairs) - len({sample.group_id for sample in samples})


@given(draw_samples(), SEEDS, st.randoms())
def test_groups_are_undivided_in_any_order(samples, seed, random):
    splits = assign_splits(samples, SHARES, {}, seed)
    assert count_divided_groups(samples, splits) == 0
    assert assign_splits(random.sample(samples, len(samples)), SHARES, {}, seed) == splits


@given(draw_samples(), st.integers(0, 80), SEEDS)
def test_added_samples_never_move_assigned_ones(samples, initial_count, seed):
    stored = assign_splits(samples[:initial_count], SHARES, {}, seed)
    splits = assign_splits(samples, SHARES, stored, seed)
    assert stored.items() <= splits.items()
    assert count_divided_groups(samples, splits) == 0
    assert assign_splits(samples, SHARES, splits, seed) == splits


@given(st.lists(st.integers(1, 9), min_size=3, max_size=40), SEEDS)
def test_splits_are_within_one_group_of_their_shares(group_sizes, seed):
    samples = [
        Sample(f"{group_id}/{index}", "ok", group_id)
        for group_id, size in enumerate(group_sizes)
        for index in range(size)
    ]
    counts = Counter(assign_splits(samples, SHARES, {}, seed).values())
    assert counts["train"] and counts["test"]
    for split, share in SHARES.items():
        assert abs(counts[split] - round(share * len(samples))) < max(group_sizes)


@given(draw_samples(), SEEDS)
def test_stored_splits_that_divide_groups_resolve_stably(samples, seed):
    ungrouped = [sample._replace(group_id=index) for index, sample in enumerate(samples)]
    stored = assign_splits(ungrouped[::2], SHARES, {}, seed)
    splits = assign_splits(samples, SHARES, stored, seed)
    assert count_divided_groups(samples, splits) == 0
    assert assign_splits(samples, SHARES, splits | stored, seed) == splits
