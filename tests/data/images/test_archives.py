import hashlib
import io
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from support import make_job

from nstorm import InputError
from nstorm.data.base import compute_checksum
from nstorm.data.images import archives
from nstorm.data.images.mirror import MirrorFile


def load_dataset(name):
    return make_job(f"dataset={name} dataset.imratio=0.5").dataset.load(Path("data"))


def build_tar(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, array in files.items():
            member = tarfile.TarInfo(f"directory/{name}")
            member.size = array.size
            archive.addfile(member, io.BytesIO(array.astype(np.uint8).tobytes()))
    return buffer.getvalue()


def build_official_archive(name):
    """Return a small archive in the official format, and the images and labels of both splits."""
    labels = np.arange(10, dtype=np.int64)
    size = 96 if name == "stl10" else 32
    images = np.random.default_rng(0).integers(0, 255, (10, size, size, 3), dtype=np.uint8)
    order = "F" if name == "stl10" else "C"
    planes = [np.concatenate([image[..., c].ravel(order) for c in range(3)]) for image in images]
    if name == "stl10":
        files = {f"{split}_X.bin": np.array(planes) for split in ("test", "train")}
        files |= {f"{split}_y.bin": labels + 1 for split in ("test", "train")}
    elif name == "cifar100":
        files = dict.fromkeys(["train.bin", "test.bin"], np.c_[labels * 0, labels, planes])
    else:
        records = np.c_[labels, planes]
        files = {f"data_batch_{k + 1}.bin": records[2 * k : 2 * k + 2] for k in (3, 0, 4, 1, 2)}
        files["test_batch.bin"] = records
    return build_tar(files), images, labels


def assert_cache_equal(name, images, labels):
    with np.load(f"data/{name}.npz") as cache:
        for split in ("train", "test"):
            assert compute_checksum(cache[f"x_{split}"], cache[f"y_{split}"]) == compute_checksum(
                images, labels
            )


@pytest.fixture
def publish_archive(server, monkeypatch):
    """Return a function that points a dataset's URLs at the loopback server."""

    def publish(name, content, digest=None, mirrors=()):
        directory, url = server
        if content:
            (directory / "archive").write_bytes(content)
        checksum = f"md5:{digest or hashlib.md5(content).hexdigest()}"
        source = archives.Source(f"{url}archive", checksum, archives.SOURCES[name].read, mirrors)
        monkeypatch.setitem(archives.SOURCES, name, source)

    return publish


@pytest.mark.parametrize("name", ["cifar10", "cifar100", "stl10"])
def test_official_archive_fills_cache(publish_archive, name):
    content, images, labels = build_official_archive(name)
    publish_archive(name, content)
    load_dataset(name)
    assert_cache_equal(name, images, labels)


def test_cat_vs_dog_skips_corrupt_files(publish_archive):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("PetImages/Cat/666.jpg", b"")
        archive.writestr("PetImages/Dog/Thumbs.db", b"x")
        for index in range(20):
            with archive.open(f"PetImages/{('Cat', 'Dog')[index % 2]}/{index}.jpg", "w") as stream:
                Image.new("L", (70, 60), 255 * (index % 2)).save(stream, "JPEG")
    publish_archive("cat_vs_dog", buffer.getvalue())
    test = load_dataset("cat_vs_dog").test
    assert test.images.shape == (4, 50, 50, 3)
    assert (test.labels == (test.images[:, 0, 0, 0] > 9)).all()


@pytest.mark.parametrize(("served", "message"), [(b"", "404"), (b"a login page", "checksum")])
def test_failed_download_leaves_no_file_and_accepts_manual_copy(publish_archive, served, message):
    content, _, _ = build_official_archive("cifar10")
    publish_archive("cifar10", served, hashlib.md5(content).hexdigest())
    with pytest.raises(InputError, match=f"{message}.*save it as data/archive"):
        load_dataset("cifar10")
    assert all(path.suffix == ".lock" for path in Path("data").iterdir())
    Path("data/archive").write_bytes(content)
    assert len(load_dataset("cifar10").test) == 10


def write_parquet(path, images, labels):
    cells = []
    for image in images:
        buffer = io.BytesIO()
        Image.fromarray(image).save(buffer, "PNG")
        cells.append({"bytes": buffer.getvalue(), "path": None})
    pd.DataFrame({"img": cells, "label": labels}).to_parquet(path)


@pytest.mark.parametrize("defect", [None, "pixel", "label", "row_order", "not_parquet", "missing"])
def test_mirror_is_used_only_if_arrays_match(publish_archive, server, defect):
    directory, url = server
    content, images, labels = build_official_archive("cifar10")
    batches = np.arange(10).reshape(5, 2)
    mirrors = (
        MirrorFile(f"{url}train", tuple(compute_checksum(images[b], labels[b]) for b in batches)),
        MirrorFile(f"{url}test", (compute_checksum(images, labels),)),
    )
    publish_archive("cifar10", content, mirrors=mirrors)
    rows = np.arange(10)[::-1] if defect == "row_order" else batches[[3, 2, 1, 4, 0]].ravel()
    mirror_images = images[rows]
    mirror_images[0, 0, 0, 0] += defect == "pixel"
    write_parquet(directory / "train", mirror_images, labels[rows] + (defect == "label"))
    if defect == "not_parquet":
        (directory / "test").write_text("a login page")
    elif defect != "missing":
        write_parquet(directory / "test", images, labels)

    load_dataset("cifar10")
    assert_cache_equal("cifar10", images, labels)
    assert Path("data/archive").exists() == (defect is not None)
    assert not list(Path("data").glob("*.parquet"))
