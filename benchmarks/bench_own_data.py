"""The defaults for a user's images against two plain timm programs.

    python benchmarks/bench_own_data.py auc [elpv fashion cifar100]
    python benchmarks/bench_own_data.py speed

``auc`` runs whole commands on sets that the defaults were not tuned on. ``elpv`` needs the package
elpv-dataset. ``speed`` times feature extraction and prediction on 1,000 and 10,000 images. Times
are CPU seconds on one thread, so that other load matters little.
"""

import argparse
import json
import math
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

ROOT = Path(__file__).resolve().parents[1]
BASELINE_MODEL = "resnet18.a1_in1k"
COUNTS = {"train": (30, 300), "test": (100, 200)}
"""The positives and negatives of each split."""
ADAMW_EPOCHS = 10
ADAMW_LR = 3e-3
"""The best of 1e-3, 3e-3 and 1e-2 on two of the tuning sets."""
BASELINE_SIZES = {"probe": 224, "adamw": 112}
"""Even at half the probe's size, AdamW takes about four times as long."""
BATCH_SIZE = 16
SPEED_SIZE = 48

type LabelledImages = tuple[np.ndarray, np.ndarray]


def load_elpv(_data_dir: Path) -> LabelledImages:
    """Polycrystalline solar cells (Buerhop-Lutz et al. 2018), with any sign of a defect."""
    from elpv_dataset.utils import load_dataset

    images, probabilities, types = load_dataset()
    return images[types == "poly"], probabilities[types == "poly"] > 0


def load_fashion(data_dir: Path) -> LabelledImages:
    """Fashion-MNIST (Xiao et al. 2017): shirts among T-shirts, pullovers and coats."""
    from torchvision.datasets import FashionMNIST

    dataset = FashionMNIST(data_dir, train=False, download=True)
    classes = dataset.targets.numpy()
    is_top = np.isin(classes, [0, 2, 4, 6])
    return dataset.data.numpy()[is_top], classes[is_top] == 6


def load_cifar100(data_dir: Path) -> LabelledImages:
    """CIFAR-100 (Krizhevsky 2009): five small mammals among all other classes."""
    from nstorm.cli.compose import compose_job

    dataset: Any = compose_job("dataset=cifar100").dataset
    arrays = dataset.load_arrays(data_dir)
    return arrays.x_test, np.isin(arrays.y_test, [36, 50, 65, 74, 80])


LOADERS = {"elpv": load_elpv, "fashion": load_fashion, "cifar100": load_cifar100}


def write_splits(directory: Path, images: np.ndarray, labels: np.ndarray) -> None:
    """Write a random sample with ``COUNTS`` as ``SPLIT/CLASS/ROW.png``."""
    generator = np.random.default_rng(0)
    for index, (name, mask) in enumerate([("positive", labels), ("negative", ~labels)]):
        rows = iter(generator.permutation(np.flatnonzero(mask)))
        for split, counts in COUNTS.items():
            (directory / split / name).mkdir(parents=True)
            for _, row in zip(range(counts[index]), rows, strict=False):
                Image.fromarray(images[row]).save(directory / split / name / f"{row}.png")


def read_images(paths: Any, size: int) -> torch.Tensor:
    """Return normalised, channels-last (N, 3, size, size) images."""
    resized = [
        Image.open(path).convert("RGB").resize((size, size), Image.Resampling.BILINEAR)
        for path in paths
    ]
    pixels = torch.from_numpy(np.array(resized)) / 255
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])
    return ((pixels - mean) / std).permute(0, 3, 1, 2)


def read_split(directory: Path, size: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the images under ``directory``, and their labels."""
    paths = sorted(directory.glob("*/*.png"))
    labels = torch.tensor([path.parent.name.startswith("pos") for path in paths])
    return read_images(paths, size), labels.float()


def create_baseline_model(**options: Any) -> Any:
    """Return the pretrained ResNet18, in its faster memory layout."""
    import timm

    model = timm.create_model(BASELINE_MODEL, pretrained=True, **options)
    return model.to(memory_format=torch.channels_last)


@torch.no_grad()
def run_probe(train: Any, test_images: torch.Tensor) -> np.ndarray:
    """Logistic regression on the last three stages' mean and maximum, with a cross-validated C."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import GridSearchCV
    from sklearn.preprocessing import StandardScaler

    model = create_baseline_model(features_only=True, out_indices=(2, 3, 4)).eval()

    def extract_features(images: torch.Tensor) -> np.ndarray:
        pools = (torch.mean, torch.amax)
        stages = map(model, images.split(BATCH_SIZE))
        pooled = [[pool(x, (2, 3)) for x in batch for pool in pools] for batch in stages]
        return torch.cat([torch.cat(batch, dim=1) for batch in pooled]).numpy()

    scaler = StandardScaler()
    grid = {"C": [1e-3, 1e-2, 1e-1, 1]}
    search = GridSearchCV(LogisticRegression(max_iter=1000), grid, scoring="roc_auc")
    search.fit(scaler.fit_transform(extract_features(train[0])), train[1].numpy())
    return search.decision_function(scaler.transform(extract_features(test_images)))


def run_adamw(train: Any, test_images: torch.Tensor) -> np.ndarray:
    """Fine-tune with AdamW, a one-cycle schedule and class-weighted cross-entropy."""
    torch.manual_seed(0)
    images, labels = train
    model = create_baseline_model(num_classes=1)
    optimiser = torch.optim.AdamW(model.parameters(), fused=True)
    step_count = ADAMW_EPOCHS * math.ceil(len(labels) / BATCH_SIZE)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, ADAMW_LR, total_steps=step_count)
    loss = torch.nn.BCEWithLogitsLoss(pos_weight=1 / labels.mean() - 1)
    for _ in range(ADAMW_EPOCHS):
        for rows in torch.randperm(len(labels)).split(BATCH_SIZE):
            optimiser.zero_grad()
            loss(model(images[rows]).flatten(), labels[rows]).backward()
            optimiser.step()
            schedule.step()
    with torch.no_grad():
        return torch.cat(list(map(model.eval(), test_images.split(BATCH_SIZE)))).numpy()


BASELINES: dict[str, Callable[..., np.ndarray]] = {"probe": run_probe, "adamw": run_adamw}


def print_baseline_auc(name: str, directory: Path) -> None:
    """Run one baseline, as a program of its own."""
    from sklearn.metrics import roc_auc_score

    size = BASELINE_SIZES[name]
    test_images, labels = read_split(directory / "test", size)
    print(
        roc_auc_score(labels, BASELINES[name](read_split(directory / "train", size), test_images))
    )


def run_python(*arguments: object) -> tuple[str, float]:
    """Return a program's output and its CPU seconds."""
    start = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    command = [sys.executable, *map(str, arguments)]
    environment = os.environ | {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    process = subprocess.run(command, env=environment, capture_output=True, text=True)
    if process.returncode:
        raise SystemExit(process.stderr)
    return process.stdout, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - start


def list_overrides(directory: Path) -> list[str]:
    """Return the overrides that train on ``directory/images`` and write beside it."""
    paths = {"dataset.path": "images", "data_dir": "data", "output_dir": "outputs"}
    return ["dataset=folder", *(f"{key}={directory / name}" for key, name in paths.items())]


def compare_auc(name: str, directory: Path, data_dir: Path) -> Iterator[tuple[str, float, float]]:
    """Yield each program's name, test AUC and CPU seconds on the set ``name``."""
    try:
        write_splits(directory / "images", *LOADERS[name](data_dir))
    except (ImportError, OSError, RuntimeError, ValueError) as error:
        print(f"{name:9} is not available: {error}")
        return
    _, seconds = run_python(
        ROOT / "scripts/train.py", *list_overrides(directory), "wandb.mode=offline"
    )
    (result_path,) = directory.glob("outputs/auc/*/result.json")
    yield "nstorm", json.loads(result_path.read_bytes())["metrics"]["test_auc"], seconds
    for baseline in BASELINES:
        output, seconds = run_python(__file__, baseline, directory / "images")
        yield baseline, float(output), seconds


def compare_speed(image_count: int, directory: Path) -> dict[str, float]:
    """Return the CPU seconds from JPEG files to features or scores, model loading included."""
    from nstorm.cli.compose import compose_job
    from nstorm.models.base import Scorer
    from nstorm.runs.execute import execute_job
    from nstorm.runs.predict import Predictor
    from nstorm.tasks.auc.features import extract_features

    generator = np.random.default_rng(0)
    paths = [directory / f"images/{min(1, i % 10)}/{i}.jpg" for i in range(image_count)]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        coarse = generator.integers(256, size=(8, 8, 3), dtype=np.uint8)
        Image.fromarray(coarse).resize((128, 128)).save(path)
    overrides = [f"model=timm/{BASELINE_MODEL}", f"dataset.size={SPEED_SIZE}", "trainer.device=cpu"]
    job = compose_job(*list_overrides(directory), *overrides, "wandb.mode=disabled")

    @torch.no_grad()
    def run_timm_loop() -> None:
        model = create_baseline_model(num_classes=0).eval()
        for batch in batched(paths, 64):
            model(read_images(batch, SPEED_SIZE))

    def run_extraction() -> None:
        assert job.model is not None
        data: Any = job.dataset.load(job.options.data_dir)
        extract_features(Scorer(job.model.build(), job.model.statistics()).eval(), job.model, data)

    def run_prediction() -> None:
        Predictor(directory / "outputs", "cpu").write_scores(
            directory / "images", directory / "scores.csv"
        )

    seconds = {}
    for name, function in {
        "timm loop": run_timm_loop,
        "features": run_extraction,
        "head": lambda: execute_job(job),
        "predict": run_prediction,
    }.items():
        start = time.process_time()
        function()
        seconds[name] = time.process_time() - start
    return seconds


def main() -> None:
    """Run the benchmark that the command line names."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mode", choices=["auc", "speed", *BASELINES])
    parser.add_argument("names", nargs="*", default=list(LOADERS), help="sets, or a directory")
    parser.add_argument("--data-dir", type=Path, default=ROOT / "data")
    options = parser.parse_args()
    torch.set_num_threads(1)
    if options.mode in BASELINES:
        return print_baseline_auc(options.mode, Path(options.names[0]))
    with tempfile.TemporaryDirectory() as root:
        if options.mode == "speed":
            for count in (1_000, 10_000):
                for name, seconds in compare_speed(count, Path(root, str(count))).items():
                    print(f"{count:6} images  {name:10} {seconds:6.1f} s", flush=True)
            return None
        for name in options.names:
            for program, auc, seconds in compare_auc(name, Path(root, name), options.data_dir):
                print(f"{name:9} {program:7} AUC {auc:.3f} {seconds:6.0f} s", flush=True)
    return None


if __name__ == "__main__":
    main()
