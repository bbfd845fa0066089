from pathlib import Path

import numpy as np
import pytest
from image_inputs import count_images, load_dataset, make_copy, make_photo
from support import run_training

from nstorm import InputError
from nstorm.data.images.arrays import Npz

NPZ_DATASET = "model=resnet20 dataset=npz dataset.path=mine.npz"


def write_npz(path, classes, **replacements):
    """Write random images with the same ``classes`` for training and testing."""
    shape = (2, len(classes), 4, 4, 3)
    x_train, x_test = np.random.default_rng(0).integers(0, 255, shape, dtype=np.uint8)
    arrays = {"x_train": x_train, "y_train": classes, "x_test": x_test, "y_test": classes}
    Path(path).parent.mkdir(exist_ok=True)
    np.savez(path, **arrays | replacements)


def make_npz_dataset(positive):
    return Npz(name="npz", path="mine.npz", positive=positive, imratio=None, val_share=0.15, seed=0)


@pytest.mark.parametrize(
    ("ratio", "positive_count"), [(0.01, 25), (0.1, 277), (0.2, 625), (0.5, 2500)]
)
def test_benchmark_splits_are_disjoint_with_exact_counts(ratio, positive_count):
    classes = np.arange(5000) % 10
    write_npz("data/stl10.npz", classes)
    data = load_dataset(f"dataset=stl10 dataset.imratio={ratio}")
    val_count = round(positive_count / 5)
    train_count = positive_count - val_count
    expected = [(2000 + train_count, train_count), (500 + val_count, val_count), (5000, 2500)]
    assert count_images(data) == expected
    assert not set(data.train.rows) & set(data.val.rows)
    assert (data.train.labels == (classes[data.train.rows] >= 5)).all()
    other_run = load_dataset(f"dataset=stl10 dataset.imratio={ratio} method=ce seeds=[4]")
    assert (other_run.train.rows == data.train.rows).all()


def test_proxy_validates_on_positives_outside_training_split():
    write_npz("data/cifar10.npz", np.arange(5000) % 10)
    full = load_dataset("dataset=cifar10 dataset.imratio=0.01")
    proxy = load_dataset("dataset=proxy dataset.imratio=0.01")
    assert (proxy.train.rows == full.train.rows).all()
    assert proxy.checksum != full.checksum
    assert set(full.val.rows) < set(proxy.val.rows)
    assert not set(proxy.val.rows) & set(full.train.rows)
    assert proxy.val.labels.sum() == (~proxy.val.labels).sum() == 250
    assert (proxy.val.labels == (proxy.val.rows % 10 >= 5)).all()
    block_means = full.test.images.reshape(-1, 2, 2, 2, 2, 3).mean((2, 4))
    assert np.abs(proxy.test.images - block_means).max() <= 0.5


@pytest.mark.parametrize("ratio", [0.0001, 0.9])
def test_impossible_ratio_is_refused(ratio):
    with pytest.raises(InputError, match="allows ratios from"):
        run_training(f"dataset.imratio={ratio}")
    assert not Path("outputs").exists()


def test_damaged_benchmark_cache_is_named():
    write_npz("data/cifar10.npz", np.arange(100) % 10)
    Path("data/cifar10.npz").write_bytes(Path("data/cifar10.npz").read_bytes()[:-500])
    with pytest.raises(InputError, match=r"cifar10\.npz.*delete it"):
        load_dataset("dataset=cifar10")


@pytest.mark.parametrize(
    ("labels", "positive"),
    [
        ([0, 1], None),
        ([-1, 1], None),
        ([False, True], None),
        ([0.0, 1.0], None),
        (["0", "1"], None),
        (["2", "1"], 1),
        ([b"1", b"2"], "2"),
        (["1.1", "1.10"], "1.10"),
        (["ok", "défaut"], ["défaut"]),
        ([0.5, 2.0], "2"),
        ([3, 5], ["5"]),
        ([False, True], "True"),
    ],
)
def test_npz_labels_select_positives_without_subsampling(labels, positive):
    write_npz("mine.npz", np.array(labels * 20)[:, None])
    data = make_npz_dataset(positive).load(Path("data"))
    assert count_images(data) == [(34, 17), (6, 3), (40, 20)]
    assert data.test.labels[:2].tolist() == [False, True]


def test_npz_minority_of_two_labels_is_positive():
    write_npz("mine.npz", np.array(["1", "1", "1", "2"] * 10))
    assert load_dataset(NPZ_DATASET).positive == "2"


def test_positive_as_text_or_integer_dumps_the_same_settings():
    assert make_npz_dataset(["3", "05"]).model_dump(mode="json")["positive"] == [3, "05"]


@pytest.mark.parametrize(
    ("replacements", "message"),
    [
        ({"y_train": np.arange(12)}, "dataset.positive"),
        ({"x_train": np.zeros((12, 4, 4, 3))}, "uint8"),
        ({"x_train": np.zeros((12, 3, 4, 4), np.uint8)}, r"\(N, H, W, 3\)"),
        ({"x_test": np.zeros((0, 4, 4), np.uint8)}, "x_test is empty"),
        ({"y_test": np.zeros(5)}, "12 images"),
        ({"y_test": np.zeros(12)}, "both classes"),
        ({"y_test": np.array([{}] * 12)}, "pickle"),
    ],
)
def test_invalid_npz_is_refused(replacements, message):
    write_npz("mine.npz", np.arange(12) % 2, **replacements)
    with pytest.raises(InputError, match=message):
        load_dataset(NPZ_DATASET)


def test_npz_copies_of_test_rows_leave_training_and_other_copies_share_a_split():
    photos = [make_photo(seed) for seed in range(60)]
    x_train = np.stack(photos + [make_copy(photo, 70, 32) for photo in photos])
    classes = np.arange(120) % 4 == 0
    write_npz("mine.npz", classes, x_train=x_train, x_test=x_train[:12], y_test=classes[:12])
    data = load_dataset(NPZ_DATASET)
    train_photos = set(data.train.rows % 60)
    val_photos = set(data.val.rows % 60)
    assert train_photos | val_photos == set(range(12, 60))
    assert val_photos and not train_photos & val_photos
    assert "24 of the 120 rows" in data.notes[0]
    assert data.checksum != make_npz_dataset(None).load_arrays(Path("data")).checksum


def test_npz_with_training_rows_as_test_rows_is_refused():
    images = np.stack([make_photo(seed) for seed in range(12)])
    write_npz("mine.npz", np.arange(12) % 2, x_train=images, x_test=images)
    with pytest.raises(InputError, match="copies of rows of x_test"):
        load_dataset(NPZ_DATASET)


def test_three_positives_train_without_validation_auc():
    write_npz("mine.npz", np.arange(40) // 3)
    (summary,) = run_training(f"{NPZ_DATASET} dataset.positive=[2] trainer.steps=2")
    assert summary.result["selection"] == "last_epoch"
    assert summary.result["metrics"]["val_auc"] is None
