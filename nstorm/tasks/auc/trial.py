"""Connect deep AUC to its batches, evaluation and results, for the training loop."""

import logging
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nstorm.data.images.batches import ImageBatches
from nstorm.deep.flat_module import FlatModule
from nstorm.deep.problem import Batch, DeepAUC, InnerSample, Objective
from nstorm.metrics import auc
from nstorm.models.base import Model
from nstorm.models.saved import build_model_record
from nstorm.problem import Estimates, State
from nstorm.rng import derive_torch_seed
from nstorm.tasks.auc.diagnostics import compare_steps, compute_auc_loss, has_collapsed
from nstorm.tasks.auc.evaluation import Evaluator
from nstorm.tasks.auc.results import summarise_run
from nstorm.tasks.auc.selection import EpochSelector, Selection
from nstorm.tasks.base import Row, Trial

logger = logging.getLogger(__name__)


class AUCTrial(DeepAUC, Trial):
    """Trains one network for each seed of ``batches``. ``AUC.build`` creates the arguments.

    The runs of a trial share one dropout seed, so only networks without dropout may have several.
    """

    headline = "test_auc"

    def __init__(
        self,
        network: FlatModule,
        objective: Objective,
        batches: ImageBatches,
        evaluator: Evaluator,
        model: Model,
        false_positive_rate: float,
    ) -> None:
        super().__init__(network, objective, batches.positives / batches.batch_size)
        self.batches = batches
        self.evaluator = evaluator
        self.inner_samples = self.outer_samples = batches.batch_size
        self.epoch_size = len(evaluator.data.train)
        self.step_scale = model.step_scale
        self._model = model.get_architecture_source()  # Now, because it may read from the hub.
        self._false_positive_rate = false_positive_rate
        self._selectors = [EpochSelector(evaluator.data.val) for _ in batches.seeds]
        self._final_step: int | None = None
        self._step_size = 0.0
        self._step_points: tuple[Tensor, ...] = ()

    def get_batch(self, stream: str, t: int) -> Batch:
        inputs, labels = self._prepare_batch(*self.batches.draw(stream, t))
        seed = derive_torch_seed(self.batches.seeds[0], f"dropout_{stream}", t)
        return Batch(inputs, labels, seed)

    def draw_inner(self, t: int, decay: float) -> InnerSample:
        xi = super().draw_inner(t, decay)
        self._step_size = xi.lr
        return xi

    def record_estimates(self, estimates: Estimates) -> None:
        self._step_points = estimates.x, estimates.u

    def record_step_origin(self, origin: Tensor) -> None:
        self._step_points += (origin,)

    def evaluation_steps(self, steps: int, samples_per_step: int, most: int) -> set[int]:
        self._final_step = steps
        steps_per_epoch = self.epoch_size / samples_per_step
        epoch_count = int(steps / steps_per_epoch)
        stride = math.ceil(max(1, epoch_count) / most)
        epochs = range(stride, epoch_count + 1, stride)
        return {math.ceil(epoch * steps_per_epoch - 1e-9) for epoch in epochs} | {steps}

    def evaluate(self, state: State) -> list[Row]:
        rows = []
        losses = self.get_cross_entropy().tolist()
        run_scores = self.evaluator.compute_scores(self.get_scoring_weights(state))
        for run, scores_by_split in enumerate(run_scores):
            row = {
                "epoch": state.samples / self.epoch_size,
                "passes": state.queries // self.inner_samples,
                "loss": losses[run],
            }
            for name, scores in scores_by_split.items():
                split = self.evaluator.data.splits[name]
                if split.count_minority():
                    is_valid = not np.isnan(scores).any()
                    row[f"{name}_auc"] = auc(scores, split.labels) if is_valid else math.nan
            row = self._mark_collapse(state, run, row, scores_by_split["test"])
            self._selectors[run].update(row, self.evaluator.scorers[run], scores_by_split)
            rows.append(row | self._compute_diagnostics(state, run))
        return rows

    def conclude(self, state: State, run: int, rows: list[Row]) -> tuple[Row, dict[str, Any]]:
        selection = self._get_selection(run)
        data = self.evaluator.data
        metrics, tables = summarise_run(rows, selection, data.test, self._false_positive_rate)
        mirrored = self.evaluator.scorers[run].mirrored
        record = build_model_record(
            self._model, selection.weights, data, metrics["threshold"], mirrored=mirrored
        )
        return metrics, {"model.pt": record, **tables}

    def facts(self) -> dict[str, Any]:
        return {
            "selection": self._selectors[0].rule,
            "positive": self.evaluator.data.positive,
            "batch_size": self.batches.batch_size,
            "batch_positives": self.batches.positives,
            "precision": "bf16" if self.network.bfloat16 else "fp32",
            "splits": {
                name: {"images": len(split), "positives": int(split.labels.sum())}
                for name, split in self.evaluator.data.splits.items()
            },
        }

    def state_dict(self, run: int) -> dict[str, Any]:
        return {
            "buffers": dict(self.evaluator.scorers[run].named_buffers()),
            "velocity": self.velocity[run].clone(),
            "chosen": self._selectors[run].selected,
        }

    def load_state_dicts(self, saved: list[dict[str, Any]]) -> None:
        self.velocity = torch.stack([state["velocity"] for state in saved]).to(self.network.device)
        for run, state in enumerate(saved):
            self.evaluator.scorers[run].load_state_dict(state["buffers"], strict=False)
            self._selectors[run].selected = state["chosen"]

    def _get_selection(self, run: int) -> Selection:
        selected = self._selectors[run].selected
        if "val_scores" in selected:
            val_scores = selected["val_scores"].numpy()
        else:
            self.evaluator.scorers[run].load_state_dict(selected["weights"])
            val_scores = self.evaluator.score_split(self.evaluator.scorers[run], "val")
        labels = self.evaluator.data.val.labels
        test_scores = selected["scores"].numpy()
        return Selection(selected["row"], selected["weights"], test_scores, val_scores, labels)

    def _mark_collapse(self, state: State, run: int, row: Row, test_scores: np.ndarray) -> Row:
        """Return ``row``, with a NaN that ends the run if its final scores are constant."""
        if state.t != self._final_step or not has_collapsed(test_scores):
            return row
        logger.warning(
            "Seed %d diverged: every test image has the score %.3g",
            self.batches.seeds[run],
            test_scores[0],
        )
        return row | {"test_auc": math.nan}

    def _compute_diagnostics(self, state: State, run: int) -> Row:
        """Return the columns that describe the last step, or none before the first."""
        if self._last_inner_pass is None:
            return {}
        logits, labels = self._last_inner_pass
        row = {
            "auc_loss": compute_auc_loss(logits[run], labels[run], self.objective.margin),
            "step_size": self._step_size,
        }
        if state.y is not None and len(self._step_points) == 3:
            row["dual"] = float(state.y[run])
            row |= compare_steps(*(point[run] for point in (*self._step_points, state.x)))
        return row

    def _prepare_batch(
        self, images: Tensor, labels: Tensor, parameters: Tensor
    ) -> tuple[Tensor, Tensor]:
        pixels, labels = self.batches.augmenter.apply(images, labels, parameters)
        inputs = self.evaluator.scorers[0].normalise(pixels).unflatten(0, labels.shape[:2])
        return inputs.bfloat16() if self.network.bfloat16 else inputs, labels
