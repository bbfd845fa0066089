import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score, roc_auc_score, roc_curve

import nstorm
from nstorm.metrics import Ranking


@given(st.lists(st.tuples(st.integers(0, 5), st.booleans()), max_size=40))
def test_metrics_match_scikit_learn_with_ties(pairs):
    scores, labels = zip(*pairs, (2, True), (3, False), strict=True)
    ranking = Ranking(scores, labels)
    false_positive_rate, recall, _ = roc_curve(labels, scores, drop_intermediate=False)
    assert nstorm.auc(scores, labels) == pytest.approx(roc_auc_score(labels, scores))
    assert ranking.average_precision() == pytest.approx(average_precision_score(labels, scores))
    assert ranking.compute_recall_at(0.3) == pytest.approx(recall[false_positive_rate <= 0.3].max())


def test_bootstrap_has_theoretical_standard_deviation():
    draws = Ranking(np.random.default_rng(0).random(600), np.arange(600) < 100).bootstrap()
    assert draws.std() == pytest.approx(math.sqrt(601 / (12 * 100 * 500)), rel=0.15)
