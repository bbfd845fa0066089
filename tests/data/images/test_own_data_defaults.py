import pytest
from image_inputs import DIRECTORY_DATASET, write_two_classes
from support import TINY_AUC, make_job, run_steps, run_training

from nstorm.data.images import batches

OWN_DATASETS = [f"dataset={name} dataset.path=x" for name in ("folder", "npz", "manifest")]


@pytest.mark.parametrize("dataset", OWN_DATASETS)
@pytest.mark.parametrize("overrides", ["", "model=resnet18", "experiment=fast", "experiment=best"])
def test_own_images_are_not_mirrored_by_default(dataset, overrides):
    task = make_job(f"{dataset} {overrides}").task
    assert not task.flip
    assert not task.mirror_scores


@pytest.mark.parametrize("dataset", OWN_DATASETS)
def test_own_images_default_to_a_head_on_a_pretrained_backbone(dataset):
    job = make_job(dataset)
    assert (job.model.path, job.model.input_size) == ("facebook/dinov2-small", 140)
    assert (job.method.name, job.task.probe) == ("ce", True)


@pytest.mark.parametrize("dataset", OWN_DATASETS)
@pytest.mark.parametrize("model", ["resnet20", "resnet20_scaled"])
def test_resnet20_on_own_images_uses_cross_entropy_with_muon(dataset, model):
    job = make_job(f"{dataset} model={model}")
    assert (job.method.name, job.task.inner_optimiser, job.task.cutout) == ("ce", "muon", 0)
    job = make_job(f"{dataset} model={model} method=nstorm task.flip=true")
    assert (job.method.name, job.task.mirror_scores) == ("nstorm", True)
    assert make_job(f"{dataset} model=resnet18").task.inner_optimiser == "sgd"


@pytest.mark.parametrize(("overrides", "batch_limit"), [("", 64), ("task.batch_limit=128", 128)])
def test_large_images_get_smaller_batches(overrides, batch_limit):
    write_two_classes()
    for size, expected in [(64, batch_limit), (224, 41)]:
        trial, _ = run_steps(f"{DIRECTORY_DATASET} {overrides} dataset.size={size}", 0)
        assert trial.inner_samples == expected


def test_batches_from_disk_train_like_resident_ones(monkeypatch):
    write_two_classes()
    overrides = f"{DIRECTORY_DATASET} {TINY_AUC} trainer.steps=2"
    (resident,) = run_training(overrides)
    monkeypatch.setattr(batches, "RESIDENT_BYTES", 0)
    (from_disk,) = run_training(f"{overrides} output_dir=other")
    assert from_disk.result["metrics"] == resident.result["metrics"]


@pytest.mark.parametrize(("preset", "model"), [("fast", "resnet20_scaled"), ("best", "resnet20")])
def test_from_scratch_recipes_keep_resnet20_on_own_images(preset, model):
    assert make_job(f"{OWN_DATASETS[0]} experiment={preset}").model.name == model
