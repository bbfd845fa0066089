"""Bootstrap an AUC by subject, because the images of one subject are not independent."""

import numpy as np

from nstorm.metrics import BOOTSTRAP_DRAWS, Ranking


def bootstrap_auc(scores: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return the AUC of ``BOOTSTRAP_DRAWS`` resamples of whole groups.

    Groups are stratified by the classes that they contain. The resamples do not depend on the
    scores, so those of two models on one set are paired.

    Args:
        scores: Of shape (N,).
        labels: True for each positive, of shape (N,). Both classes must be present.
        groups: The (N,) group ids.
    """
    ranking = Ranking(scores, labels)
    group_ids, group_indices = np.unique(groups, return_inverse=True)
    if len(group_ids) == len(groups):
        return ranking.bootstrap()
    class_groups = group_indices[labels], group_indices[~labels]
    has_positive, has_negative = (np.isin(range(len(group_ids)), ids) for ids in class_groups)
    masks = has_positive & has_negative, ~has_positive, ~has_negative
    strata = [np.flatnonzero(mask) for mask in masks]
    generator = np.random.default_rng(0)
    aucs = []
    for _ in range(BOOTSTRAP_DRAWS):
        drawn = np.concatenate([generator.choice(stratum, len(stratum)) for stratum in strata])
        counts = np.bincount(drawn, minlength=len(group_ids))
        aucs.append(ranking.auc(*(np.arange(len(ids)).repeat(counts[ids]) for ids in class_groups)))
    return np.array(aucs)
