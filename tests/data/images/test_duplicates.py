import numpy as np
import pytest
from image_inputs import make_copy, make_photo
from sklearn.datasets import load_digits

from nstorm.data.images import duplicates
from nstorm.data.images.duplicates import find_duplicates, merge_groups


def add_noise(image, count, deviation):
    noise = np.random.default_rng(count).normal(0, deviation, (count, *image.shape))
    return (image + noise).clip(0, 255).astype(np.uint8)


@pytest.mark.parametrize("leaf_size", [512, 80])
def test_reencoded_and_resized_copies_are_clustered_in_any_order(monkeypatch, leaf_size):
    monkeypatch.setattr(duplicates, "_LEAF_SIZE", leaf_size)
    originals = [make_photo(seed) for seed in range(100)]
    copies = [
        make_copy(image, quality, side)
        for quality, side in [(40, 32), (90, 16), (70, 50)]
        for image in originals
    ]
    order = np.random.default_rng(0).permutation(400)
    cluster_ids = find_duplicates(np.stack(originals + copies)[order]).similar
    cluster_ids = cluster_ids[np.argsort(order)].reshape(4, 100)
    assert (cluster_ids == cluster_ids[0]).all()
    assert len(set(cluster_ids[0])) == 100


def test_many_identical_images_do_not_hide_a_near_duplicate():
    images = [make_photo(seed) for seed in range(10)]
    images += [images[0]] * 50 + [make_copy(images[0], 80, 32)]
    identical, similar = find_duplicates(np.stack(images))
    assert len(set(identical)) == 11
    assert set(similar[10:]) == {similar[0]}


@pytest.mark.parametrize("deviation", [1, 8])
def test_photos_of_one_part_are_not_clustered(deviation):
    images = add_noise(make_photo(0), 200, deviation)
    assert len(set(find_duplicates(images).similar)) == 200


def test_digits_are_not_clustered():
    images = (load_digits().images * 15).astype(np.uint8)[..., None].repeat(3, axis=3)
    assert len(set(find_duplicates(images).similar)) == len(images)


def test_small_class_of_similar_images_is_not_one_cluster():
    images = np.concatenate([add_noise(make_photo(0), 60, 2), add_noise(make_photo(1), 12, 2)])
    result = find_duplicates(images)
    assert len(set(result.similar[60:])) == 1
    assert len(set(result.get_cluster_ids(np.arange(72), np.arange(72) >= 60))) == 72


def test_compared_pairs_grow_linearly():
    features = np.random.default_rng(0).standard_normal((100_000, 4), dtype=np.float32)
    leaves = duplicates._partition_rows(features, 0)
    assert sum(len(leaf) ** 2 for leaf in leaves) <= duplicates._LEAF_SIZE * len(features)
    assert (np.sort(np.concatenate(leaves)) == np.arange(len(features))).all()


def test_merge_groups_is_transitive_and_ignores_none():
    group_ids = merge_groups([1, 1, 2, 3, 4], [None, "a", "a", None, None])
    assert group_ids.tolist() == [0, 0, 0, 1, 2]
