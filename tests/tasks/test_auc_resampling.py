import numpy as np
import pytest

from nstorm.metrics import Ranking
from nstorm.tasks.auc.resampling import bootstrap_auc

SCORES = np.random.default_rng(0).random(40)
LABELS = np.arange(40) < 12


def test_repeated_images_of_a_subject_do_not_narrow_the_interval():
    independent = bootstrap_auc(SCORES, LABELS, np.arange(40))
    assert np.array_equal(independent, Ranking(SCORES, LABELS).bootstrap())
    groups = np.arange(40).repeat(9)
    grouped = bootstrap_auc(SCORES[groups], LABELS[groups], groups)
    assert grouped.std() == pytest.approx(independent.std(), rel=0.1)


def test_every_resample_of_mixed_groups_has_both_classes():
    groups = (np.arange(40) >= 6).astype(int)
    assert np.isfinite(bootstrap_auc(SCORES, LABELS, groups)).all()
