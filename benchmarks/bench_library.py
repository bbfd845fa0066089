"""Compare the library's defaults with a plain AdamW loop, or tune those defaults.

    python benchmarks/bench_library.py compare [WORKLOAD ...]
    python benchmarks/bench_library.py tune [WORKLOAD ...]

The two commands use different data. Tables come from the ISLP package (``pip install --no-deps
ISLP``), texts from Debian's ``fortunes``, and images from the caches in ``--data-dir``.
"""

import argparse
import copy
import itertools
import re
import time
from collections.abc import Callable, Iterator
from functools import partial
from importlib.metadata import distribution
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, interpolate

import nstorm
from nstorm.deep.flat_module import to_logit_matrix
from nstorm.library import learning_rates
from nstorm.library.inputs import call_model

FORTUNES_DIRECTORY = Path("/usr/share/games/fortunes")
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
RESNET18 = "resnet18.a1_in1k"
EVALUATION_BATCH_SIZE = 50


class Workload(NamedTuple):
    """A model and its data. The first ``train_count`` rows train it, and the rest evaluate it."""

    create_model: Callable[[], nn.Module]
    get_inputs: Callable[[np.ndarray], Any]
    labels: np.ndarray
    train_count: int
    batch_size: int
    steps: int
    baseline_lrs: tuple[float, ...]


def read_islp_table(name: str, target: str) -> tuple[Tensor, np.ndarray]:
    """Return the shuffled, unscaled features and the labels of an ISLP table."""
    table = pd.read_csv(str(distribution("ISLP").locate_file(f"ISLP/data/{name}.csv")))
    table = table.sample(frac=1, random_state=0)
    labels = table.pop(target).isin(["Yes", "MM"]).to_numpy(copy=True)
    return torch.tensor(pd.get_dummies(table, drop_first=True).to_numpy(np.float32)), labels


def load_table(name: str, target: str, steps: int, depth: int, *, standardise: bool) -> Workload:
    """Train an MLP with ``depth`` hidden layers on 70% of a table's rows."""
    features, labels = read_islp_table(name, target)
    train_count = int(0.7 * len(labels))
    if standardise:
        deviation, mean = torch.std_mean(features[:train_count], dim=0)
        features = (features - mean) / deviation.clamp(min=1e-6)

    def create_model() -> nn.Module:
        widths = [features.shape[1], *[64] * depth]
        hidden = [nn.Sequential(nn.Linear(*pair), nn.ReLU()) for pair in itertools.pairwise(widths)]
        return nn.Sequential(*hidden, nn.Linear(widths[-1], 1))

    get_inputs = features.__getitem__
    return Workload(create_model, get_inputs, labels, train_count, 128, steps, (1e-3, 1e-2))


def load_text(topic: str) -> Workload:
    """Tell the quotations of one topic from those of four others, with a pretrained MiniLM."""
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    def read_quotations(name: str) -> list[str]:
        return re.split(r"\n%\n", (FORTUNES_DIRECTORY / name).read_text(encoding="utf-8"))

    rng = np.random.default_rng(0)
    others = [
        text for name in ("people", "work", "art", "wisdom") for text in read_quotations(name)
    ]
    texts = np.concatenate([rng.permutation(read_quotations(topic))[:200], rng.permutation(others)])
    order = rng.permutation(1400)
    tokenizer = AutoTokenizer.from_pretrained(MINILM)

    def get_inputs(rows: np.ndarray) -> Any:
        batch = texts[order[rows]].tolist()
        return tokenizer(batch, padding=True, truncation=True, max_length=32, return_tensors="pt")

    model = AutoModelForSequenceClassification.from_pretrained(MINILM, num_labels=2)
    create_model = partial(copy.deepcopy, model)
    return Workload(create_model, get_inputs, order < 200, 800, 32, 25, (5e-5, 2e-4))


def load_images(path: Path, negative: int, positive: int, *, pretrained: bool) -> Workload:
    """Fine-tune ResNet18 on 689 images at 64 px, or train ResNet20 on 2,200 at 32 px."""
    import timm

    with np.load(path) as cache:
        images, classes = cache["x_train"], cache["y_train"]
    counts = {negative: 650, positive: 39} if pretrained else {negative: 2000, positive: 200}
    rng = np.random.default_rng(0)
    rows = {label: rng.permutation(np.flatnonzero(classes == label)) for label in counts}
    train_rows = np.concatenate([rows[label][:count] for label, count in counts.items()])
    all_rows = np.concatenate([train_rows, *(rows[label][-400:] for label in counts)])
    pixels = torch.from_numpy(images[all_rows]).permute(0, 3, 1, 2)

    def get_inputs(rows: np.ndarray) -> Tensor:
        size = 64 if pretrained else 32
        return interpolate((pixels[rows] / 255 - 0.45) / 0.225, size, mode="bilinear")

    data = get_inputs, classes[all_rows] == positive, len(train_rows)
    if pretrained:
        create_model = partial(
            copy.deepcopy, timm.create_model(RESNET18, pretrained=True, num_classes=1)
        )
        return Workload(create_model, *data, 32, 44, (3e-4, 1e-3))
    return Workload(nstorm.resnet20, *data, 64, 140, (1e-3, 1e-2))


def list_workloads(command: str, data_directory: Path) -> dict[str, Callable[[], Workload]]:
    cifar10 = data_directory / "cifar10.npz"
    cat_vs_dog = data_directory / "cat_vs_dog.npz"
    if command == "tune":
        return {
            "linear": partial(load_table, "OJ", "Purchase", 60, 0, standardise=True),
            "table": partial(load_table, "Caravan", "Purchase", 160, 2, standardise=True),
            "unscaled_oj": partial(load_table, "OJ", "Purchase", 300, 2, standardise=False),
            "unscaled_college": partial(
                load_table, "College", "Private", 200, 1, standardise=False
            ),
            "resnet20": partial(load_images, cifar10, 4, 7, pretrained=False),
            "resnet18": partial(load_images, cifar10, 4, 7, pretrained=True),
            "minilm": partial(load_text, "computers"),
        }
    return {
        "table": partial(load_table, "Default", "default", 550, 2, standardise=True),
        "unscaled_table": partial(load_table, "Default", "default", 550, 2, standardise=False),
        "resnet20": partial(load_images, cat_vs_dog, 0, 1, pretrained=False),
        "resnet18": partial(load_images, cat_vs_dog, 0, 1, pretrained=True),
        "minilm": partial(load_text, "law"),
    }


def start_run(workload: Workload, seed: int) -> tuple[nn.Module, float, Iterator[Any]]:
    """Return the model, the positive rate and the batches, which depend only on ``seed``."""
    torch.manual_seed(seed)
    labels = workload.labels[: workload.train_count]
    sampler = nstorm.BalancedBatches(labels, workload.batch_size, seed=seed)
    row_batches = map(sampler.get_batch, range(workload.steps))
    batches = ((workload.get_inputs(rows), labels[rows]) for rows in row_batches)
    return workload.create_model(), sampler.positive_rate, batches


def train_with_library(workload: Workload, seed: int, **arguments: Any) -> nn.Module:
    model, positive_rate, batches = start_run(workload, seed)
    trainer = nstorm.AUCTrainer(
        model, steps=workload.steps, positive_rate=positive_rate, seed=seed, **arguments
    )
    for inputs, labels in batches:
        trainer.step(inputs, labels)
    return model


def train_with_factor(workload: Workload, seed: int, factor: float, **arguments: Any) -> nn.Module:
    """Train with every default learning rate multiplied by ``factor``."""
    names = "NEW_LR_FACTOR", "PRETRAINED_LR_FACTOR"
    with mock.patch.multiple(
        learning_rates, **{name: factor * getattr(learning_rates, name) for name in names}
    ):
        return train_with_library(workload, seed, **arguments)


def train_with_adamw(workload: Workload, seed: int, lr: float) -> nn.Module:
    model, _, batches = start_run(workload, seed)
    optimiser = torch.optim.AdamW(model.train().parameters(), lr)
    for inputs, labels in batches:
        logits = to_logit_matrix(call_model(model, inputs), len(labels))[:, 0]
        optimiser.zero_grad()
        binary_cross_entropy_with_logits(logits, torch.from_numpy(labels).float()).backward()
        optimiser.step()
    return model


@torch.no_grad()
def compute_held_out_auc(workload: Workload, model: nn.Module) -> float:
    rows = np.arange(workload.train_count, len(workload.labels))
    logits = [
        to_logit_matrix(call_model(model.eval(), workload.get_inputs(batch)), len(batch))
        for batch in np.array_split(rows, len(rows) // EVALUATION_BATCH_SIZE)
    ]
    return nstorm.auc(torch.cat(logits), workload.labels[rows])


def list_candidates(command: str, workload: Workload) -> dict[str, Callable[..., nn.Module]]:
    if command == "tune":
        return {
            f"{method}, lr x {factor:.2g}": partial(train_with_factor, method=method, factor=factor)
            for method, factor in itertools.product(("ce", "ada_nstorm", "scgda"), (1, 1 / 3, 3))
        }
    return {
        "AUCTrainer": train_with_library,
        **{f"AdamW, lr={lr:g}": partial(train_with_adamw, lr=lr) for lr in workload.baseline_lrs},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=["compare", "tune"])
    parser.add_argument("workloads", nargs="*")
    parser.add_argument("--data-dir", type=Path, default=Path("data"))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--match", default="", help="a regular expression for candidates' names")
    arguments = parser.parse_args()
    loaders = list_workloads(arguments.command, arguments.data_dir)
    for name in arguments.workloads or loaders:
        torch.manual_seed(0)  # The new head of a pretrained model.
        workload = loaders[name]()
        for label, train in list_candidates(arguments.command, workload).items():
            if not re.search(arguments.match, label):
                continue
            aucs, seconds = [], []
            for seed in range(arguments.seeds):
                start_time = time.process_time()
                model = train(workload, seed)
                seconds.append(time.process_time() - start_time)
                aucs.append(compute_held_out_auc(workload, model))
            print(
                f"{name:18}{label:24}AUC {np.mean(aucs):.3f} ({min(aucs):.3f} to {max(aucs):.3f}), "
                f"{np.median(seconds):.1f} CPU s",
                flush=True,
            )


if __name__ == "__main__":
    main()
