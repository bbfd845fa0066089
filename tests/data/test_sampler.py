import numpy as np
import pytest

import nstorm


def test_batches_have_fixed_positive_count_and_cycle_through_each_class():
    labels = np.arange(50) < 3
    batches = nstorm.BalancedBatches(labels, batch_size=10, positives=4)
    indices = np.array([*batches, *batches])
    assert (labels[indices].sum(1) == 4).all() and not (indices[:5] == indices[5:]).all()
    assert sorted(indices[:, 4:].ravel()[:47]) == list(range(3, 50))


@pytest.mark.parametrize(
    ("positive_count", "expected_batch_positives"),
    [(1, 2), (10, 2), (50, 8), (100, 16), (200, 16), (500, 32), (900, 48), (990, 62)],
)
def test_minority_oversampling_is_limited(positive_count, expected_batch_positives):
    labels = np.arange(1000) < positive_count
    assert labels[nstorm.BalancedBatches(labels, 64).get_batch(0)].sum() == expected_batch_positives
    for size in range(2, 9):
        assert 0 < nstorm.BalancedBatches(labels, size).positives < size
