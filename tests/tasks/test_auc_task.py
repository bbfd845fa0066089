import numpy as np
import pytest
import torch
from support import TINY_AUC, make_job, read_csv, run_steps, run_training
from torch import nn

import nstorm
from nstorm.tasks.auc import AUC
from nstorm.tasks.auc.evaluation import Evaluator

PASSES_IN_THREE_STEPS = {"scgda": 6, "pdsca": 6, "nstorm": 10, "ada_nstorm": 10, "ce": 3}


@pytest.mark.parametrize(("ratio", "expected_epoch"), [(0.4, 2), (0.1, 4)])
def test_erratum_5_validation_selects_epoch(monkeypatch, ratio, expected_epoch):
    """With under 20 validation positives, the last epoch is reported."""
    separations = {"val": iter([0.1, 2, 0.5, 0.2]), "test": iter([0.1, 0.5, 3, 1])}

    def compute_scores(evaluator, theta):
        scores = {}
        for name, separation in separations.items():
            labels = evaluator.data.splits[name].labels
            noise = np.random.default_rng(0).normal(size=len(labels))
            scores[name] = noise + next(separation) * labels
        return [scores]

    monkeypatch.setattr(Evaluator, "compute_scores", compute_scores)
    (summary,) = run_training(f"method=ce dataset.imratio={ratio} trainer.epochs=4")
    metrics = summary.result["metrics"]
    test_aucs = [float(row["test_auc"]) for row in read_csv(summary.path / "metrics.csv")]
    assert metrics["test_auc"] == test_aucs[expected_epoch - 1] < metrics["best_test_auc"]
    assert metrics["best_test_auc"] == test_aucs[2]
    assert metrics["last_test_auc"] == test_aucs[3]
    expected_rule = "last_epoch" if expected_epoch == 4 else "best_validation_epoch"
    assert summary.result["selection"] == expected_rule


def test_resnet20_parameter_count_and_output_shape():
    model = nstorm.resnet20()
    assert sum(parameter.numel() for parameter in model.parameters()) == 269_137
    assert model(torch.rand(2, 3, 50, 37)).shape == (2, 1)


@pytest.mark.parametrize(("ratio", "expected_count"), [(0.04, 10), (0.2, 25), (0.45, 29)])
def test_oversampling_sets_the_positives_of_a_batch(ratio, expected_count):
    trial, _ = run_steps(f"task.batch_size=64 task.oversampling=4 dataset.imratio={ratio}", 0)
    assert trial.get_batch("inner", 1).labels.sum() == expected_count


def test_residual_scale_changes_only_the_last_batch_norm_of_each_block():
    default, scaled = (
        run_steps(f"{TINY_AUC} model={name}", 0)[0].network.modules[0].state_dict()
        for name in ("resnet20", "resnet20_scaled")
    )
    changed_keys = [key for key in default if not torch.equal(default[key], scaled[key])]
    assert changed_keys == [f"{index}.body.4.weight" for index in range(3, 12)]
    assert all((scaled[key] == 0.1).all() for key in changed_keys)


@pytest.mark.parametrize(("name", "pass_count"), PASSES_IN_THREE_STEPS.items())
def test_batch_norm_updates_once_per_step(name, pass_count):
    trial, state = run_steps(f"method={name} {TINY_AUC} trainer.precision=bf16", 3)
    norms = [m for m in trial.network.modules[0].modules() if isinstance(m, nn.BatchNorm2d)]
    assert {norm.num_batches_tracked.item() for norm in norms} == {3}
    assert state.queries == 16 * pass_count
    assert {t.dtype for t in (state.x, state.y, *state.memory.values())} == {torch.float32}


def test_result_depends_only_on_seed():
    first, repeated, other = (run_steps(f"{TINY_AUC} seeds=[{s}]", 3)[1].x for s in (0, 0, 1))
    assert torch.equal(first, repeated) and not torch.equal(first, other)


@pytest.mark.parametrize("name", PASSES_IN_THREE_STEPS)
def test_method_learns_digits(name):
    (summary,) = run_training(
        f"method={name} {TINY_AUC} task.batch_size=32 task.positives=8 trainer.steps=90"
    )
    assert summary.result["metrics"]["test_auc"] > 0.8


@pytest.mark.parametrize("preset", ["fast", "best"])
def test_preset_learns_digits_and_mirrors_only_flippable_data(preset):
    (summary,) = run_training(f"experiment={preset} trainer.precision=fp32 trainer.steps=60")
    assert summary.result["metrics"]["test_auc"] > 0.85
    assert summary.result["settings"]["task.mirror_scores"] is False
    assert make_job(f"experiment={preset} dataset=cifar10").task.mirror_scores


def test_seeds_on_run_axis_match_seeds_alone(monkeypatch):
    overrides = f"{TINY_AUC} method=nstorm task.inner_optimiser=muon trainer.steps=3 seeds=[0,1]"
    expected = run_training(f"{overrides} output_dir=alone")
    run_counts = []
    monkeypatch.setattr(AUC, "get_max_run_count", lambda *_: run_counts.append(2) or 2)
    for summary, expected_summary in zip(run_training(overrides), expected, strict=True):
        expected_metrics = expected_summary.result["metrics"]
        assert summary.result["metrics"] == pytest.approx(expected_metrics, abs=2e-3)
    assert run_counts == [2]
