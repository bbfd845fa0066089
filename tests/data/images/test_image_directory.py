import hashlib
import json
import os
import shutil
from collections import defaultdict
from pathlib import Path

import pytest
from image_inputs import (
    count_images,
    extract_release_fixture,
    get_item_splits,
    load_directory,
    make_copy,
    make_photo,
    save_image,
    write_photos,
    write_two_classes,
)

from nstorm import InputError
from nstorm.data.images import cache
from nstorm.data.images.decode import decode_image


@pytest.fixture
def decoded_files(monkeypatch):
    """The streams that the cache has decoded."""
    streams = []

    def record_decode(stream, *arguments):
        streams.append(stream)
        return decode_image(stream, *arguments)

    monkeypatch.setattr(cache, "decode_image", record_decode)
    return streams


def write_subjects(directory, count, images_each=3):
    for subject in range(count):
        write_photos(f"{directory}/{Path(directory).name}{subject}", images_each)


def list_divided_groups(data, get_group):
    group_splits = defaultdict(set)
    for item, split in get_item_splits(data).items():
        group_splits[get_group(item)].add(split)
    return [group for group, splits in group_splits.items() if len(splits) > 1]


def assert_pixels_match_files(data):
    for split in data.splits.values():
        for row, item in zip(split.rows, split.list_item_ids(), strict=True):
            assert (split.images[row] == decode_image(Path("photos", item), (8, 8))).all()


def test_metadata_files_are_ignored_and_other_files_are_read_or_named():
    write_two_classes()
    skipped = ["bad/a.jpg", "bad/b.jxl", "bad/c.dicom", "good/d", "scans/e.mat"]
    for name in [".DS_Store", "good/Thumbs.db", "good/._x.jpg", "good/notes.txt", *skipped]:
        Path("photos", name).parent.mkdir(exist_ok=True)
        Path("photos", name).write_text("x")
    for name in ("bad/preview.CR2", "bad/preview.dng", "unlabelled.tif"):
        save_image(f"photos/{name}", make_photo(0), format="TIFF")
        skipped.append(name)
    Path("photos/bad/é 0.PNG").rename("photos/bad/extensionless")
    Path("photos/good/loop").symlink_to("..")
    data = load_directory()
    assert {note.split(":")[0] for note in data.notes[:-1]} == {f"skipped {x}" for x in skipped}
    assert count_images(data) == [(52, 13), (12, 3), (16, 4)]


def test_unsupported_class_is_named_in_the_error():
    write_photos("photos/good", 3)
    Path("photos/bad").mkdir()
    Path("photos/bad/scan.dcm").write_text("x")
    with pytest.raises(InputError, match=r"found good.*bad/scan\.dcm"):
        load_directory()


def test_added_images_keep_splits_and_are_the_only_ones_decoded(decoded_files):
    write_two_classes()
    before = load_directory()
    decoded_files.clear()
    assert load_directory().checksum == before.checksum
    write_photos("photos/bad", 10, start=20)
    after = load_directory()
    assert len(decoded_files) == 10
    assert get_item_splits(before).items() <= get_item_splits(after).items()
    assert after.test.labels.sum() == 6
    assert after.checksum != before.checksum
    assert len(list(Path("data").rglob("*.u8"))) == 1
    assert_pixels_match_files(after)


def test_splits_survive_moves_of_a_growing_directory():
    write_two_classes()
    load_directory()
    write_photos("photos/bad", 7, start=20)
    expected = load_directory()
    Path("photos").rename("moved")
    assert load_directory("dataset.path=moved").checksum == expected.checksum
    write_photos("moved/good", 40, start=60)
    grown = load_directory("dataset.path=moved")
    assert get_item_splits(expected).items() <= get_item_splits(grown).items()
    Path("moved").rename("photos")
    assert load_directory().checksum == grown.checksum


def test_subset_of_another_dataset_gets_its_own_splits_and_keeps_them():
    write_two_classes()
    for item in load_directory().train.list_item_ids():
        Path("subset", item).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(Path("photos", item), Path("subset", item))
    assert count_images(load_directory("dataset.path=subset")) == [(33, 8), (8, 2), (11, 3)]
    shutil.copytree("photos", "subset", dirs_exist_ok=True)
    grown = load_directory("dataset.path=subset")
    assert count_images(grown) == [(52, 13), (12, 3), (16, 4)]
    Path("subset").rename("moved")
    assert load_directory("dataset.path=moved").checksum == grown.checksum


def test_damaged_cache_is_rebuilt_but_damaged_splits_are_refused():
    write_two_classes()
    expected = load_directory().checksum
    next(Path("data").rglob("8px.json")).write_text("{")
    assert load_directory().checksum == expected
    next(Path("data").rglob("splits_*.json")).write_text("[]")
    with pytest.raises(InputError, match=r"splits_.*damaged"):
        load_directory()


def test_identical_files_share_a_split_and_conflicting_ones_are_skipped():
    write_two_classes()
    shutil.copytree("photos/bad", "photos/bad/copies")
    shutil.copy("photos/good/é 0.PNG", "photos/bad/mislabelled.png")
    data = load_directory("dataset.positive=bad")
    assert not list_divided_groups(data, lambda item: item.replace("copies/", ""))
    assert len(get_item_splits(data)) == 99
    assert "both labels" in data.notes[0]


def test_near_duplicates_share_a_split():
    for index in range(40):
        for quality, side in [(95, 32), (70, 32), (90, 20)]:
            path = f"photos/{'good' if index % 4 else 'bad'}/{index}_{quality}.png"
            save_image(path, make_copy(make_photo(index), quality, side))
    data = load_directory()
    assert not list_divided_groups(data, lambda item: item.partition("_")[0])
    assert count_images(data) == [(78, 21), (18, 3), (24, 6)]


def test_subjects_share_a_split_even_across_classes_and_a_shared_blank_joins_none():
    write_subjects("photos/good", 20)
    write_subjects("photos/bad", 6)
    write_photos("photos/bad/good0", 1)
    for subject in range(20):
        save_image(f"photos/good/good{subject}/blank.png", 0 * make_photo(0))
    data = load_directory()
    assert not list_divided_groups(data, lambda item: item.split("/")[1])
    assert len(get_item_splits(data)) == 79
    assert all(split.count_minority() for split in data.splits.values())


def test_too_few_subjects_names_the_setting_and_stores_no_splits():
    write_photos("photos/good/monday", 20)
    write_photos("photos/bad/tuesday", 10)
    with pytest.raises(InputError, match=r"test set needs both.*dataset\.group_depth=0"):
        load_directory("dataset.positive=bad")
    data = load_directory("dataset.positive=bad dataset.group_depth=0")
    assert count_images(data)[2] == (6, 2)


def test_stored_splits_that_divide_subjects_neither_leak_nor_move_images():
    write_subjects("photos/good", 20, images_each=2)
    write_subjects("photos/bad", 20, images_each=2)
    ungrouped = load_directory("dataset.positive=bad dataset.group_depth=0")
    grouped = load_directory("dataset.positive=bad")
    assert not list_divided_groups(grouped, lambda item: item.split("/")[1])
    assert get_item_splits(grouped).items() < get_item_splits(ungrouped).items()
    assert "each of 40 subjects" in grouped.notes[0]
    assert "change dataset.seed" in grouped.notes[1]
    assert load_directory("dataset.positive=bad").checksum == grouped.checksum
    assert len(get_item_splits(load_directory("dataset.positive=bad dataset.seed=1"))) == 80


def test_given_splits_are_kept_without_copies_of_test_images():
    for name, count in (("Train/good", 20), ("Train/Bad", 7), ("test/good", 3), ("test/bad", 2)):
        write_photos(f"photos/{name}", count)
    shutil.copy("photos/test/bad/é 1.jpg", "photos/Train/Bad/copy.jpg")
    resized = decode_image(Path("photos/test/good/é 0.PNG"), (40, 40))
    save_image("photos/Train/good/resized.jpg", resized)
    data = load_directory("dataset.positive=Bad")
    assert count_images(data) == [(23, 6), (4, 1), (5, 2)]
    assert "copy.jpg: a copy of test/bad" in data.notes[0]
    assert "resized.jpg: a copy of test/good" in data.notes[1]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("dataset.positive=dent", "bad, good"),
        ("dataset.path=photos/bad", "sub-directory"),
        ("dataset.path=missing", "not a directory"),
        ("dataset.size=5000", "1024"),
    ],
)
def test_invalid_settings_are_refused_before_decoding(overrides, message):
    write_photos("photos/good", 4)
    write_photos("photos/bad", 2)
    with pytest.raises(InputError, match=message):
        load_directory(overrides)
    assert not Path("data").exists()


def test_directory_of_only_damaged_files_is_refused():
    for name in ("good/a.png", "good/b.png", "bad/c.png"):
        Path("photos", name).parent.mkdir(parents=True, exist_ok=True)
        Path("photos", name).touch()
    with pytest.raises(InputError, match="not an image in a supported format"):
        load_directory()


@pytest.mark.parametrize("is_moved", [False, True])
def test_release_0_1_0_cache_gives_the_same_splits(decoded_files, is_moved):
    expected = extract_release_fixture()
    if not is_moved:
        (directory,) = Path("data/folders").iterdir()
        for name, _, modified_ns, *_ in json.loads((directory / "8px.json").read_bytes())[
            "entries"
        ]:
            os.utime(Path("photos", name), ns=(modified_ns, modified_ns))
        location_hash = hashlib.sha256(os.fsencode(Path("photos").resolve())).hexdigest()
        directory.rename(directory.with_name(location_hash[:12]))
    data = load_directory()
    assert len(decoded_files) == (40 if is_moved else 0)
    assert {name: split.list_item_ids() for name, split in data.splits.items()} == expected[
        "splits"
    ]
    assert data.checksum == expected["checksum"]
    assert_pixels_match_files(data)
