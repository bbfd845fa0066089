"""Time a pass (data, forward, backward, update) of each method beside LibAUC's tutorial loop.

    python benchmarks/bench_auc.py [overrides, such as dataset=cat_vs_dog data_dir=...]

``make bench`` installs LibAUC 2.0.1 and runs this. The contenders take turns, and each figure is
the median of its rounds. With ``method=NAME``, only that method is timed beside LibAUC. On a GPU
ours are also timed with three seeds, without graphs, and through torch.compile.
"""

import resource
import statistics
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext, suppress
from itertools import batched, count
from multiprocessing import Pipe, get_context
from multiprocessing.connection import Connection
from pathlib import Path
from runpy import run_path
from time import perf_counter
from typing import Any

import numpy as np
import torch
from PIL import Image

import nstorm
from nstorm import hardware
from nstorm.cli.compose import compose_job
from nstorm.data.base import Data
from nstorm.data.splits import Split
from nstorm.errors import InputError
from nstorm.runs import scheduler
from nstorm.runs.job import Job

METHODS = ("ce", "scgda", "pdsca", "nstorm", "ada_nstorm")
GPU_VARIANTS = (
    "trainer.replay=false",
    "trainer.compile=true",
    "seeds=[0,1,2] trainer.compile=true",
)
ROUNDS = 5
ROUND_SECONDS = {"cpu": 3.0, "cuda": 0.4}

Stepper = Callable[[], int]
"""Takes one step and returns how many passes that was."""


def create_job_stepper(job: Job, data: Data, device: torch.device) -> Stepper:
    """Step the job's seeds as ``nstorm-train`` does: on a run axis, or else on separate streams."""

    def count_passes(seeds: Sequence[int]) -> Iterator[int]:
        trial = job.build_trial(seeds, data, device)
        state = job.method.start(trial)
        while True:
            previous_queries = state.queries
            state = job.method.step(trial, state, 10**6)
            yield len(seeds) * (state.queries - previous_queries) // trial.inner_samples

    run_count = job.task.get_max_run_count(job.create_context(job.options.seeds, data, device))
    stream_contexts = {
        count_passes(seeds): scheduler.create_stream_context(device)
        for seeds in batched(job.options.seeds, run_count)
    }

    def step() -> int:
        pass_count = 0
        for trial_steps, stream_context in stream_contexts.items():
            with stream_context:
                pass_count += next(trial_steps)
        return pass_count

    return step


def create_trainer_stepper(split: Split, device: torch.device, *, compiled: bool) -> Stepper:
    """``AUCTrainer`` with the same method, fed from tensors in the usual (N, 3, H, W) layout."""
    trainer = nstorm.AUCTrainer(
        nstorm.resnet20().to(device),
        "ada_nstorm",
        steps=10**6,
        positive_rate=0.25,
        compile=compiled,
        inner_optimiser="sgd",
    )
    sampler = nstorm.BalancedBatches(split.labels, 256)
    images = torch.from_numpy(split.images[split.rows]).permute(0, 3, 1, 2).contiguous()

    def step() -> int:
        rows = sampler.get_batch(trainer.steps_taken)
        trainer.step(images[rows] / 255, split.labels[rows])
        return 4

    return step


def create_libauc_stepper(split: Split, device: torch.device) -> Stepper:
    """Step LibAUC as its tutorial does: PDSCA, 25 positives of 128, per-image transforms."""
    from libauc.losses import CompositionalAUCLoss
    from libauc.optimizers import PDSCA
    from libauc.sampler import DualSampler
    from torchvision import transforms

    # libauc.models imports a graph library that its ResNet does not need.
    package_directory = Path(sys.modules["libauc"].__path__[0])
    model = run_path(str(package_directory / "models/resnet_cifar.py"))["resnet20"](
        pretrained=False, last_activation=None, activations="relu", num_classes=1
    ).to(device)
    augment = transforms.Compose(
        [
            transforms.ToTensor(),
            transforms.RandomCrop([side - 2 for side in split.size]),
            transforms.RandomHorizontalFlip(),
            transforms.Resize(split.size),
        ]
    )

    class Images(torch.utils.data.Dataset):
        images, targets = split.images[split.rows], split.labels.astype(np.float32)[:, None]

        def __len__(self) -> int:
            return len(self.images)

        def __getitem__(self, index: int) -> Any:
            return augment(Image.fromarray(self.images[index])), self.targets[index]

    data = Images()
    sampler = DualSampler(data, 128, sampling_rate=0.2)
    loader = torch.utils.data.DataLoader(
        data, 128, sampler=sampler, num_workers=2, multiprocessing_context="fork"
    )
    loss = CompositionalAUCLoss(device=device)
    optimizer = PDSCA(model.parameters(), loss, lr=0.1, beta1=0.9, beta2=0.9, device=device)
    batches: Iterator[Any] = (batch for _ in count() for batch in loader)

    def step() -> int:
        images, targets = next(batches)
        value = loss(torch.sigmoid(model(images.to(device))), targets.to(device))
        optimizer.zero_grad()
        value.backward()
        optimizer.step()
        return 1

    return step


def measure_milliseconds(step: Stepper, device: torch.device) -> float:
    started, passes = perf_counter(), 0
    while perf_counter() - started < ROUND_SECONDS[device.type]:
        passes += step()
    if device.type == "cuda":
        torch.cuda.synchronize()
    return 1000 * (perf_counter() - started) / passes


def serve_contender(name: str, overrides: list[str], pipe: Connection) -> None:
    """Time one round on each request. A separate process keeps allocator settings apart."""
    kind, *variant = name.split()
    job = compose_job(*overrides, *variant, *([f"method={kind}"] if kind in METHODS else []))
    data: Any = job.dataset.load(job.options.data_dir)
    with (
        nullcontext(job.resolve_device())
        if kind == "LibAUC"
        else scheduler.reserve_device(job) as device
    ):
        if kind == "LibAUC":
            step = create_libauc_stepper(data.train, device)
        elif kind == "library":
            step = create_trainer_stepper(data.train, device, compiled=job.options.trainer.compile)
        else:
            step = create_job_stepper(job, data, device)
        for _ in range(scheduler.WARMUP_STEPS):
            step()
        pipe.send(None)
        while pipe.recv():
            milliseconds = measure_milliseconds(step, device)
            pipe.send((milliseconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20))


def run_contenders(names: list[str], overrides: list[str]) -> dict[str, tuple[float, float]]:
    """Return for each contender the milliseconds of a pass and its peak memory in GiB."""
    job = compose_job(*overrides)
    job.dataset.load(job.options.data_dir)
    pipes = {}
    for name in names:
        pipes[name], child_pipe = Pipe()
        get_context("spawn").Process(
            target=serve_contender, args=(name, overrides, child_pipe)
        ).start()
        child_pipe.close()
    rounds: dict[str, list[tuple[float, float]]] = {name: [] for name in pipes}
    try:
        for pipe in pipes.values():
            pipe.recv()
        print("Warm-up is complete; timing", file=sys.stderr)
        for _ in range(ROUNDS):
            for name, pipe in pipes.items():
                pipe.send(True)
                rounds[name].append(pipe.recv())
    finally:
        for pipe in pipes.values():
            with suppress(OSError):
                pipe.send(False)
    return {
        name: (statistics.median(ms for ms, _ in samples), samples[-1][1])
        for name, samples in rounds.items()
    }


def main() -> None:
    # LibAUC's batch is 128, whatever the dataset's own default is.
    overrides = ["dataset=cifar10", "seeds=[0]", "task.batch_size=128", *sys.argv[1:]]
    job = compose_job(*overrides)
    device = job.resolve_device()
    has_method = any(override.startswith("method=") for override in overrides)
    names = [job.method.name] if has_method else [*METHODS, "library"]
    if device.type == "cuda":
        names += [f"{name} seeds=[0,1,2]" for name in names if name != "library"]
        names += [f"{job.method.name} {variant}" for variant in GPU_VARIANTS]
    measured = run_contenders(["LibAUC", *names], overrides)
    native = "native" if hardware.has_native_bfloat16(device) else "no native"
    print(f"{job.dataset.label} on {hardware.describe_device(device)}, {native} bfloat16")
    for name, (milliseconds, peak) in measured.items():
        ratio = measured["LibAUC"][0] / milliseconds
        print(f"{milliseconds:8.2f} ms a pass {ratio:6.2f}x {peak:6.2f} GiB at most  {name}")


if __name__ == "__main__":
    try:
        main()
    except InputError as error:
        sys.exit(f"error: {error}")
