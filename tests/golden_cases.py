"""The golden cases, and the command that records their values in ``golden.jsonl``.

    python tests/golden_cases.py

A finished run is reused while the ``revision`` of its method, task, dataset and model is
unchanged, so results may change only together with a revision. The command therefore records only
the cases that are new or whose revisions changed. Release 0.1.0 recorded revision 1 of its parts.
"""

import contextlib
import json
import math
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image
from stepping import advance_job
from support import SINGLE_LOOP, make_job

from nstorm.runs.identity import compute_code_version

GOLDEN_PATH = Path(__file__).resolve().with_name("golden.jsonl")
MAX_SUMMARY_ENTRIES = 1 << 16


class Case(NamedTuple):
    overrides: str
    compute_values: Callable
    """Maps the case's job to a dict of exact values and of lists from ``summarise_array``."""
    tolerance: float = 1e-7
    """The permitted error, relative to each array's norm."""
    parts: tuple[str, ...] = ("method", "task", "dataset", "model")
    """The config groups whose revisions cover the values."""


def summarise_array(values):
    """Return the norm of ``values`` and two fixed random projections, or a scalar in a list."""
    flat = np.asarray(values).reshape(-1)
    flat = flat[:: math.ceil(flat.size / MAX_SUMMARY_ENTRIES)].astype(np.float64)
    directions = np.random.RandomState(0).standard_normal((2, flat.size))
    summary = flat if flat.size == 1 else [np.linalg.norm(flat), *(directions @ flat)]
    return [float(f"{value:.10g}") for value in summary]


def summarise_state(state, arrays):
    """Return the summaries of ``arrays``, with the cost and the memory keys of ``state``."""
    values = {name: summarise_array(array) for name, array in arrays.items() if array is not None}
    values["cost"] = f"{state.samples} samples, {state.queries} queries"
    values["memory"] = " ".join(sorted(state.memory))
    return values


def summarise_trajectory(job):
    trial, state = advance_job(job, 12)
    row = trial.evaluate(state)[0]
    metrics = {name: row.get(name) for name in ("objective", "gap", "grad_norm")}
    arrays = {"x": state.x, "y": state.y, **metrics}
    return summarise_state(state, arrays)


def summarise_auc_trajectory(job):
    """Summarise the displacement of x, which the initial weights would otherwise dominate."""
    _, initial_state = advance_job(job, 0)
    _, state = advance_job(job, 3)
    displacement = state.x - initial_state.x
    arrays = {"weights": displacement[:, :-2], "a_b": displacement[:, -2:]}
    return summarise_state(state, arrays | {"y": state.y - initial_state.y})


def summarise_initial_weights(job):
    _, state = advance_job(job, 0)
    return {"size": state.x.numel(), "x": summarise_array(state.x)}


def summarise_splits(job):
    write_image_inputs()
    data = job.dataset.load(Path("data"))
    values = {"label": job.dataset.label, "checksum": data.checksum}
    for name, split in data.splits.items():
        values[f"{name}_labels"] = summarise_array(split.labels)
        values[f"{name}_pixels"] = summarise_array(split.images[split.rows])
    return values


def summarise_returns(job):
    write_returns_inputs()
    data = job.dataset.load(Path("data"))
    return {
        "label": job.dataset.label,
        "assets": " ".join(data.assets),
        "percent": summarise_array(data.percent),
    }


def write_image_inputs():
    """Write a stand-in for every benchmark's cache, and an image directory."""
    rng = np.random.RandomState(0)
    images = rng.randint(256, size=(240, 12, 12, 3), dtype=np.uint8)
    classes = np.arange(240, dtype=np.int64) % 4
    Path("data").mkdir(exist_ok=True)
    for name in BENCHMARKS:
        np.savez(
            f"data/{name}.npz",
            x_train=images[:200],
            y_train=classes[:200],
            x_test=images[200:],
            y_test=classes[200:],
        )
    for index in range(60):
        # BMP, because the bytes of a compressed format depend on the encoder's version.
        path = Path("images", "defect" if index % 4 == 0 else "normal", f"{index}.bmp")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(images[index]).save(path)


def write_returns_inputs():
    percent = np.random.RandomState(0).normal(0.05, 1, (60, 3))
    dates = np.datetime64("2020-01-01") + np.arange(60)
    rows = [
        f"{date},{a:.2f},{b:.2f},{c:.2f}" for date, (a, b, c) in zip(dates, percent, strict=True)
    ]
    Path("data").mkdir(exist_ok=True)
    for name in ("returns.csv", "Europe_25_Portfolios_ME_BE-ME_daily.csv"):
        Path("data", name).write_text("\n".join(["Date,A,B,C", *rows, ""]))


BENCHMARKS = ["cifar10", "cifar100", "stl10", "cat_vs_dog"]
RETURNS = "dataset=synthetic dataset.days=40 dataset.assets=4"
POLICY = "task=policy_evaluation task.states=7 task.features=3 task.penalty=0.1"
MINIMAX_TASKS = {
    "toy": "task=toy",
    "pl": "task=pl task.size=4",
    "worst_period": f"task=portfolio {RETURNS} task.periods=3",
    "robust_policy": POLICY,
}
FINITE_SUM_TASKS = {
    "portfolio": f"task=portfolio {RETURNS}",
    "policy": f"{POLICY} task.robust=false",
    "mean_variance": f"task=mean_variance {RETURNS}",
    "sne": "task=sne task.points=12 task.perplexity=4",
}
SINGLE_LOOP_METHODS = {name: f"method={name} method.gamma=0.05" for name in SINGLE_LOOP}
MINIMISATION_METHODS = {
    "ascgd": "method=ascgd method.gamma=0.05",
    "csvrg": "method=csvrg method.pairs=2 method.scale=0.05",
    "sc_scsg": "method=sc_scsg method.pairs=2 method.scale=0.05 method.epsilon=0.2",
}
ADAPTIVE_PL = "task=pl task.size=4 method=ada_nstorm method.generator="
VARIANTS = {
    "amsgrad": f"{ADAPTIVE_PL}amsgrad method.tau=0.5",
    "adabelief": f"{ADAPTIVE_PL}adabelief",
    "adabound": f"{ADAPTIVE_PL}adabound method.lower_bound=0.05 method.upper_bound=0.3",
    "adaptive_pdsca": "task=toy method=pdsca method.generator=adam method.v_weight=0.3",
    "constant_weights": "task=toy method=nstorm method.beta=0.9 method.alpha=0.4",
    "jacobian_radius": "task=toy method=nstorm method.c1=0.5 method.c2=30 method.jacobian_radius=1",
    "random_snapshot": f"task=mean_variance {RETURNS} method=sc_scsg method.epoch_steps=4 "
    "method.random_snapshot=true",
    "dro_adam": "task=dro task.hidden_size=3 method=adam",
    "dro_nstorm": "task=dro task.hidden_size=3 task.by_class=false method=nstorm",
    **{
        f"{name}_schedule": f"task=toy method=scgda method.schedule={name} method.warmup=0.3"
        for name in ("constant", "step", "cosine", "linear")
    },
}
AUC = "task=auc dataset=digits trainer.precision=fp32 task.batch_size=16 task.positives=4"
AUC_STEP = f"{AUC} task.inner_lr=0.002 method.warmup=0"
AUC_TOLERANCE = 1e-2
"""Twenty times the largest difference measured between the AVX2 and the scalar float32 kernels."""
AUC_VARIANTS = {
    "ce": "method=ce",
    **{name: f"method={name} method.gamma=0.01" for name in SINGLE_LOOP if name != "ada_nstorm"},
    # A large rho keeps the rounding error of near-zero gradients from being amplified.
    "ada_nstorm": "method=ada_nstorm method.gamma=0.002 method.rho=0.1",
    "ce_muon": "method=ce task.inner_optimiser=muon",
    "nstorm_muon": "method=nstorm method.gamma=0.01 task.inner_optimiser=muon",
    "look_ahead": "method=nstorm method.gamma=0.01 method.keep_inner_step=false "
    "task.inner_momentum=0 task.weight_decay=0.1 task.rescale_loss=false",
    "augmentation": "method=ce task.flip=true task.crop=2 task.cutout=0.3",
}
IMAGE_DATASETS = {
    **{name: f"dataset={name}" for name in ["digits", "proxy", *BENCHMARKS]},
    "npz": "dataset=npz dataset.path=data/cifar10.npz dataset.positive=3",
    "folder": "dataset=folder dataset.path=images dataset.size=8",
}
RETURNS_DATASETS = {
    "synthetic": RETURNS,
    "returns": "dataset=returns dataset.path=data/returns.csv",
    "french": "dataset=french",
}
MODELS = {"resnet20": "model=resnet20", "resnet18": "model=resnet18 model.weights=null"}


def list_cases():
    """Return every ``Case`` by name. Small tasks omit ``conf/tuned``, which retuning changes."""
    small_cases = {f"variant/{name}": overrides for name, overrides in VARIANTS.items()}
    for tasks, methods in [
        (MINIMAX_TASKS, SINGLE_LOOP_METHODS),
        (FINITE_SUM_TASKS, SINGLE_LOOP_METHODS | MINIMISATION_METHODS),
    ]:
        for task in tasks:
            for method in methods:
                small_cases[f"{task}/{method}"] = f"{tasks[task]} {methods[method]}"
    cases = {
        name: Case(f"~tuned ~tuned/by_dataset {overrides}", summarise_trajectory)
        for name, overrides in small_cases.items()
    }
    for name, overrides in AUC_VARIANTS.items():
        cases[f"auc/{name}"] = Case(
            f"{AUC_STEP} {overrides}", summarise_auc_trajectory, AUC_TOLERANCE
        )
    for name, overrides in MODELS.items():
        cases[f"model/{name}"] = Case(
            f"{AUC} {overrides}", summarise_initial_weights, 1e-5, ("model",)
        )
    for name, overrides in IMAGE_DATASETS.items():
        cases[f"dataset/{name}"] = Case(overrides, summarise_splits, parts=("dataset",))
    for name, overrides in RETURNS_DATASETS.items():
        cases[f"dataset/{name}"] = Case(
            f"task=portfolio {overrides}", summarise_returns, parts=("dataset",)
        )
    return cases


def get_revisions(case, job):
    """Return the revisions of the parts of ``case``, as a run directory records them."""
    parts = {group: part for group, part in job.components.items() if group in case.parts}
    return compute_code_version(parts)


def read_records():
    records = map(json.loads, GOLDEN_PATH.read_text(encoding="utf-8").splitlines())
    return {record["case"]: record for record in records}


def update_records():
    records = read_records()
    lines = []
    for name, case in list_cases().items():
        with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
            job = make_job(case.overrides)
            revisions = get_revisions(case, job)
            if name not in records or records[name]["revisions"] != revisions:
                print(f"Recording {name} at revisions {revisions}")
                values = case.compute_values(job)
                records[name] = {"case": name, "revisions": revisions, "values": values}
        lines.append(json.dumps(records[name], allow_nan=False, separators=(",", ":")))
    GOLDEN_PATH.write_text("\n".join([*lines, ""]), encoding="utf-8")


if __name__ == "__main__":
    update_records()
