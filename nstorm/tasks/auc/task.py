"""The settings of ``task=auc``, and the construction of its trials."""

import logging
import math
from collections.abc import Callable
from functools import partial
from typing import Annotated, ClassVar, Literal, Self

import torch
from pydantic import Field, model_validator
from torch import nn

from nstorm.config.settings import OpenUnitFraction, PositiveInt, unhashed_default
from nstorm.data.images.augmentation import Augmentation
from nstorm.data.images.batches import ImageBatches, ImageStore
from nstorm.data.sampler import DEFAULT_OVERSAMPLING, compute_positive_count
from nstorm.data.splits import Split
from nstorm.deep.backends import create_flat_module
from nstorm.deep.problem import TRAITS, Objective
from nstorm.models.base import Model, Scorer
from nstorm.models.whitening import fit_whitening_filter
from nstorm.problem import Traits
from nstorm.rng import derive_torch_seed
from nstorm.tasks.auc.evaluation import Evaluator
from nstorm.tasks.auc.probe import ProbeTrial, fit_probe
from nstorm.tasks.auc.selection import can_select
from nstorm.tasks.auc.trial import AUCTrial
from nstorm.tasks.base import Context, Task, Trial

logger = logging.getLogger(__name__)

MAX_BATCH_PIXELS = 128 * 128**2
"""Unless ``batch_size`` is set, larger images get smaller batches, to stay within a few GB."""
_MAX_WHITENING_PIXELS = 1 << 18


class AUC(Task, Objective, Augmentation):
    """``conf/task/auc.yaml`` describes the settings."""

    batch_size: Annotated[int, Field(ge=2)] | None
    batch_limit: Annotated[int, Field(ge=4)]
    positives: PositiveInt | None
    oversampling: Annotated[float, Field(ge=1, le=5)] = unhashed_default(DEFAULT_OVERSAMPLING)
    normalise: bool
    whiten: bool = unhashed_default(False)
    mirror_scores: bool
    false_positive_rate: OpenUnitFraction
    probe: bool = unhashed_default(False)
    fine_tune: bool | Literal["auto"] = unhashed_default("auto")

    data_kind: ClassVar[str] = "images"
    trains_model: ClassVar[bool] = True

    @model_validator(mode="after")
    def _check_batch_has_negatives(self) -> Self:
        batch_size = self.batch_size or self.batch_limit
        if self.positives and self.positives >= batch_size:
            raise ValueError(
                f"task.positives={self.positives} leaves no negative in a batch of "
                f"task.batch_size={batch_size}"
            )
        return self

    @model_validator(mode="after")
    def _check_probe_settings(self) -> Self:
        if self.probe and self.mirror_scores:
            raise ValueError("task.mirror_scores=true needs task.probe=false")
        if self.fine_tune is False and not self.probe:
            raise ValueError("task.fine_tune=false needs task.probe=true")
        return self

    @property
    def traits(self) -> Traits:
        return TRAITS

    def build(self, context: Context) -> Trial:
        model = context.model
        assert model is not None
        data = context.data
        batch_size = self._get_batch_size(model.get_input_size(data.train.size))
        positive_count = self.positives or compute_positive_count(
            float(data.train.labels.mean()), batch_size, self.oversampling
        )
        store = ImageStore(data.train, context.device)
        batches = ImageBatches(store, self, batch_size, positive_count, context.seeds)
        modules = [_build_module(context, seed) for seed in context.seeds]
        create_scorer = self._fit_preprocessing(model, data.train)
        create_trial: Callable[..., Trial] = AUCTrial
        if self.probe:
            scorer = create_scorer(modules[0]).to(context.device)
            fine_tunes = self._should_fine_tune(context)
            probe = fit_probe(scorer, model, data, context.seeds[0], fine_tunes=fine_tunes)
            create_trial = partial(ProbeTrial, probe)
        network = create_flat_module(
            modules,
            context.precision,
            compiled=context.compiled,
            use_cuda_graphs=context.replayed,
        )
        scoring_batch_size = model.get_scoring_batch_size(data.train.size, context.device)
        evaluator = Evaluator(network, data, create_scorer, scoring_batch_size)
        return create_trial(network, self, batches, evaluator, model, self.false_positive_rate)

    def _fit_preprocessing(self, model: Model, train: Split) -> Callable[[nn.Module], Scorer]:
        """Return a factory of scorers. Trained weights keep the preprocessing that they expect."""
        statistics, whitening_filter = model.statistics(), model.get_whitening_filter()
        if statistics is None:
            statistics = train.compute_statistics() if self.normalise else None
            if self.whiten:
                pixels = torch.from_numpy(train.sample_images(_MAX_WHITENING_PIXELS))
                inputs = Scorer(nn.Identity(), statistics).normalise(pixels.permute(0, 3, 1, 2))
                whitening_filter = fit_whitening_filter(inputs)
        return partial(
            Scorer,
            statistics=statistics,
            mirrored=self.mirror_scores,
            whitening_filter=whitening_filter,
        )

    def _should_fine_tune(self, context: Context) -> bool:
        """On a CPU, one epoch costs three times as much as the whole probe."""
        if self.fine_tune != "auto":
            return self.fine_tune
        should_fine_tune = context.device.type == "cuda" and can_select(context.data.val)
        if not should_fine_tune:
            logger.info("Fitting a head on frozen features; task.fine_tune=true also fine-tunes")
        return should_fine_tune

    def _get_batch_size(self, size: tuple[int, int]) -> int:
        fitting_size = max(4, MAX_BATCH_PIXELS // math.prod(size))
        return self.batch_size or min(self.batch_limit, fitting_size)


def _build_module(context: Context, seed: int) -> nn.Module:
    assert context.model is not None
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(derive_torch_seed(seed, "weights"))
        return context.model.build().to(context.device)
