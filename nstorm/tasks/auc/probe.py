"""``task.probe=true``: fit a head on frozen features, and optionally fine-tune from there."""

import copy
import logging
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from nstorm.data.splits import ImageData
from nstorm.metrics import auc, compute_interval
from nstorm.models.base import Model, Scorer, find_head_name
from nstorm.problem import State
from nstorm.tasks.auc.features import extract_features
from nstorm.tasks.auc.head_fitting import HeadFit, fit_head
from nstorm.tasks.auc.resampling import bootstrap_auc
from nstorm.tasks.auc.selection import Selection, copy_weights
from nstorm.tasks.auc.trial import AUCTrial
from nstorm.tasks.base import Row

logger = logging.getLogger(__name__)


class Probe(NamedTuple):
    """The frozen network with a head that was fitted on the training and validation images.

    Attributes:
        weights: The scorer's state.
        test_scores: Its scores of the test set.
        held_out_scores: The cross-validated scores of the training, then the validation images.
        labels: Their labels.
        groups: Their group ids.
        fine_tunes: Whether training continues from a head fitted without the validation images.
    """

    weights: dict[str, Tensor]
    test_scores: np.ndarray
    held_out_scores: np.ndarray
    labels: np.ndarray
    groups: np.ndarray
    fine_tunes: bool


@torch.no_grad()
def fit_probe(
    scorer: Scorer, model: Model, data: ImageData, seed: int, *, fine_tunes: bool
) -> Probe:
    """Replace the last layer of ``scorer`` by a fitted head, and return the probe.

    The network is left in evaluation mode, so that fine-tuning starts from the features that the
    head was fitted on. Unless it ``fine_tunes``, only the head requires gradients.

    Raises:
        InputError: If the model or the data do not suit ``extract_features`` or ``fit_head``.
    """
    features = extract_features(scorer.eval(), model, data)
    head_name = find_head_name(scorer)
    scorer.requires_grad_(fine_tunes)

    def install_head(*split_names: str) -> tuple[HeadFit, np.ndarray, np.ndarray]:
        splits = [data.splits[name] for name in split_names]
        labels = np.concatenate([split.labels for split in splits])
        groups = np.concatenate([split.get_group_ids() for split in splits])
        fit = fit_head(torch.cat([features[name] for name in split_names]), labels, groups, seed)
        scorer.set_submodule(head_name, copy.deepcopy(fit.head).to(scorer.mean.device))
        return fit, labels, groups

    fit, labels, groups = install_head("train", "val")
    test_scores = fit.head(features["test"]).flatten().double().sigmoid().numpy()
    probe = Probe(
        copy_weights(scorer), test_scores, fit.held_out_scores, labels, groups, fine_tunes
    )
    if fine_tunes:
        install_head("train")
    return probe


class ProbeTrial(AUCTrial):
    """One run whose step 0 is ``probe``. The other arguments are ``AUCTrial``'s."""

    def __init__(self, probe: Probe, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._probe = probe
        data = self.evaluator.data
        self._val_scores = probe.held_out_scores[len(data.train) :]
        self._row = {
            "epoch": 0.0,
            "passes": 0,
            "test_auc": auc(probe.test_scores, data.test.labels),
        }
        if not probe.fine_tunes:
            self._row["val_auc"] = auc(probe.held_out_scores, probe.labels)
        elif data.val.count_minority():  # On the same images as the later epochs.
            self._row["val_auc"] = auc(self._val_scores, data.val.labels)

    def evaluation_steps(self, steps: int, samples_per_step: int, most: int) -> set[int]:
        if not self._probe.fine_tunes:
            self._final_step = 0
            return {0}
        return {0} | super().evaluation_steps(steps, samples_per_step, most)

    def evaluate(self, state: State) -> list[Row]:
        if state.t > 0:
            return super().evaluate(state)
        return [self._mark_collapse(state, 0, self._row, self._probe.test_scores)]

    def conclude(self, state: State, run: int, rows: list[Row]) -> tuple[Row, dict[str, Any]]:
        metrics, files = super().conclude(state, run, rows)
        probe = self._probe
        if not probe.fine_tunes:
            resampled_aucs = bootstrap_auc(probe.held_out_scores, probe.labels, probe.groups)
            metrics["val_auc_low"], metrics["val_auc_high"] = compute_interval(resampled_aucs)
        return metrics, files

    def facts(self) -> dict[str, Any]:
        facts = super().facts()
        return facts if self._probe.fine_tunes else facts | {"selection": "cross_validation"}

    def _get_selection(self, run: int) -> Selection:
        probe = self._probe
        if probe.fine_tunes:
            epoch = super()._get_selection(run)
            if not self.evaluator.data.val.count_minority() or self._shows_gain(epoch):
                return epoch
            logger.warning("Fine-tuning gained nothing on validation; the frozen model is kept")
        return Selection(
            self._row, probe.weights, probe.test_scores, probe.held_out_scores, probe.labels
        )

    def _shows_gain(self, epoch: Selection) -> bool:
        """Return whether the gain in validation AUC exceeds its paired standard error."""
        val = self.evaluator.data.val
        gains = bootstrap_auc(epoch.held_out_scores, val.labels, val.get_group_ids())
        gains -= bootstrap_auc(self._val_scores, val.labels, val.get_group_ids())
        return bool(gains.mean() > gains.std())
