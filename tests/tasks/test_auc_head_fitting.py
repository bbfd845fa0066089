import numpy as np
import pytest
import torch
from sklearn.kernel_ridge import KernelRidge

from nstorm import InputError, auc
from nstorm.tasks.auc import head_fitting
from nstorm.tasks.auc.head_fitting import assign_folds, fit_head


def test_head_and_held_out_scores_are_kernel_ridge_regression(monkeypatch):
    monkeypatch.setattr(head_fitting, "PENALTIES", (0.3,))
    features = torch.randn(60, 4)
    labels = (features.norm(dim=1) > 2.6).numpy()
    rows = np.arange(60)
    head, held_out_scores = fit_head(features, labels, rows, seed=0)
    inputs = head.standardise(features).double().numpy()
    targets = labels - labels.mean()
    reference = KernelRidge(alpha=0.3, kernel="rbf", gamma=0.5)
    folds = assign_folds(labels, rows, seed=0)
    expected = np.empty(60)
    for is_held_out in (folds == fold for fold in set(folds)):
        reference.fit(inputs[~is_held_out], targets[~is_held_out])
        expected[is_held_out] = reference.predict(inputs[is_held_out])
    slope, intercept = np.polyfit(expected, np.log(held_out_scores / (1 - held_out_scores)), 1)
    assert held_out_scores == pytest.approx(
        1 / (1 + np.exp(-slope * expected - intercept)), abs=1e-3
    )
    expected_logits = slope * reference.fit(inputs, targets).predict(inputs) + intercept
    assert head(features).flatten().tolist() == pytest.approx(expected_logits, abs=1e-2)


def test_landmarks_are_limited_and_include_the_rare_class(monkeypatch):
    monkeypatch.setattr(head_fitting, "MAX_LANDMARKS", 60)
    labels = np.arange(600) % 12 == 0
    features = torch.randn(600, 32) + 0.8 * torch.from_numpy(labels)[:, None]
    features[:, 0] = 1  # A constant feature must not be divided by its deviation.
    features[12] = features[0]  # Equal landmarks must not make the equations singular.
    head = fit_head(features[:300], labels[:300], np.arange(300), seed=0).head
    assert head.landmarks.shape == (60, 32)
    nearest_values = head.compute_kernel(features[:300][labels[:300]]).amax(1)
    assert nearest_values.tolist() == pytest.approx([1] * 25, abs=1e-5)
    assert auc(head(features[300:]), labels[300:]) > 0.97


def test_cross_validation_keeps_groups_together():
    groups = np.arange(300) // 5
    features = torch.randn(60, 32)[groups] + 0.1 * torch.randn(300, 32)
    labels = groups % 3 == 0
    assert auc(fit_head(features, labels, np.arange(300), 0).held_out_scores, labels) > 0.99
    assert 0.3 < auc(fit_head(features, labels, groups, 0).held_out_scores, labels) < 0.7


def test_folds_share_the_positives_and_need_two_groups():
    labels = np.arange(100) < 10
    assert sorted(assign_folds(labels, np.arange(100), 0)[labels]) == list(range(10))
    with pytest.raises(InputError, match="at least two subjects"):
        assign_folds(labels, np.zeros(100), 0)
