"""The GPU path: what can be checked without a GPU, and what ``make gpu-check`` checks on one."""

import itertools

import pytest
import torch
from support import (
    DEVICE,
    TINY_AUC,
    make_job,
    read_metrics_without_seconds,
    run_steps,
    run_training,
)
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from nstorm import InputError, hardware
from nstorm.cli.compose import build_trial
from nstorm.runs import scheduler
from nstorm.runs.job import Job

METHODS = ["scgda", "pdsca", "nstorm", "ada_nstorm", "ce"]
AUGMENTATION = "task.crop=1 task.cutout=0.25 task.rotation=9 task.colour=0.2 task.mixup=0.3"
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def compute_displacements(settings, device):
    """Return the changes in x and in BatchNorm's statistics over three steps."""
    job = make_job(f"{TINY_AUC} {settings}")
    trial = build_trial(job, torch.device(device))
    state = job.method.start(trial)
    points = []
    for steps in (0, 3):
        for _ in range(steps):
            state = job.method.step(trial, state, 3)
        points.append(
            torch.cat([state.x[0], *(b.flatten() for b in trial.evaluator.scorers[0].buffers())])
        )
    return (points[1] - points[0]).split([state.x.shape[1], len(points[0]) - state.x.shape[1]])


@pytest.mark.parametrize("name", ["pdsca", "ada_nstorm", "ce", "ce task.inner_optimiser=muon"])
def test_step_never_synchronises_with_device(name):
    """The meta device fails on any host sync, and on any stray CPU tensor."""
    settings = f"method={name} {AUGMENTATION} task.whiten=true"
    assert compute_displacements(settings, "meta")[0].is_meta


def test_pass_compiles_to_one_graph_for_all_seeds(monkeypatch):
    graphs, compile_ = [], torch.compile

    def backend(graph, _):
        graphs.append(graph)
        return graph

    monkeypatch.setattr(
        torch, "compile", lambda f, **_: compile_(f, fullgraph=True, backend=backend)
    )
    for seed in (0, 1):
        compiled, eager = (
            compute_displacements(f"seeds=[{seed}] trainer.compile={on}", "cpu")
            for on in (True, False)
        )
        torch.testing.assert_close(compiled, eager)
    assert len(graphs) == 1


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine whose GPU does not work")
def test_unusable_gpu_does_not_fall_back_to_cpu(monkeypatch):
    monkeypatch.setattr(hardware, "_is_gpu_present", lambda: True)
    for name in ("auto", "cuda"):
        with pytest.raises(InputError, match=r"trainer\.device=cpu"):
            hardware.choose_device(name)


@pytest.fixture
def deterministic_cudnn():
    with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
        yield


@pytest.mark.parametrize(
    ("has_memory", "expected_order"),
    [(True, "aaaa" + "ab" * 6 + "bccc"), (False, "a" * 10 + "b" * 7 + "ccc")],
)
def test_runs_interleave_up_to_limit_while_memory_is_free(monkeypatch, has_memory, expected_order):
    order = []

    def run(name, steps):
        for _ in range(steps):
            order.append(name)
            yield

    monkeypatch.setattr(scheduler, "_has_free_memory", lambda _: has_memory)
    scheduler.interleave_runs(
        itertools.starmap(run, zip("abc", (10, 7, 3), strict=True)), 2, torch.device("cpu")
    )
    assert "".join(order) == expected_order


class CpuGraph(TorchDispatchMode):
    """Stands in for a CUDA graph: it repeats the recorded operations on the same tensors."""

    def __init__(self):
        super().__init__()
        self.calls, self.initial_storages, self.replays = [], {}, 0

    def __torch_dispatch__(self, function, types, args, kwargs=None):
        for storage in (a.untyped_storage() for a in tree_leaves(args) if torch.is_tensor(a)):
            self.initial_storages.setdefault(storage.data_ptr(), (storage, storage.clone()))
        outputs = function(*args, **kwargs or {})
        self.calls.append((function, args, kwargs or {}, outputs))
        return outputs

    def __exit__(self, *error):
        """On CUDA, recording runs nothing."""
        super().__exit__(*error)
        for storage, initial in self.initial_storages.values():
            storage.copy_(initial)

    @torch.no_grad()
    def replay(self):
        self.replays += 1
        for function, args, kwargs, outputs in self.calls:
            replayed = function(*args, **kwargs)
            for old, new in zip(tree_leaves(outputs), tree_leaves(replayed), strict=True):
                if torch.is_tensor(old) and old.data_ptr() != new.data_ptr():
                    old.copy_(new)


@pytest.mark.parametrize("settings", ["method=nstorm", "method=pdsca task.inner_optimiser=muon"])
def test_graph_replay_matches_eager(monkeypatch, settings):
    def compute_final_state():
        trial, state = run_steps(f"{TINY_AUC} {settings}", 6)
        return (
            state.x,
            state.y,
            state.memory,
            trial.get_cross_entropy(),
            trial.evaluator.scorers[0].state_dict(),
        )

    eager, graphs = compute_final_state(), []
    for name in ("graph_pool_handle", "current_stream", "default_stream"):
        monkeypatch.setattr(torch.cuda, name, lambda: None)
    monkeypatch.setattr(torch.cuda, "CUDAGraph", CpuGraph)
    monkeypatch.setattr(torch.cuda, "graph", lambda graph, *_: graphs.append(graph) or graph)
    monkeypatch.setattr(Job, "uses_cuda_graphs", lambda *_: True)
    torch.testing.assert_close(compute_final_state(), eager, rtol=0, atol=0)
    # One graph for g and one for f, which STORM also evaluates without updating buffers.
    assert len(graphs) == (3 if "nstorm" in settings else 2)
    assert min(graph.replays for graph in graphs) >= 4


@pytest.mark.parametrize("model", ["resnet20", "resnet18 model.name=mobilenet_v3_small"])
def test_concurrent_seeds_match_seeds_alone(monkeypatch, deterministic_cudnn, model):
    """The second model has dropout."""
    settings = f"{TINY_AUC} model={model} trainer.steps=8"
    settings += "" if model == "resnet20" else " model.weights=null"
    for seed in range(2):
        run_training(f"{settings} seeds=[{seed}] output_dir=alone trainer.replay=false")
    if DEVICE == "cpu":
        monkeypatch.setattr("nstorm.runs.execute.get_max_concurrency", lambda *_: 3)
    assert {o.status for o in run_training(f"{settings} seeds=[0,1]")} == {"finished"}
    assert read_metrics_without_seconds("outputs") == read_metrics_without_seconds("alone")


@needs_gpu
@pytest.mark.parametrize(
    "settings",
    [
        *(f"method={name}" for name in METHODS),
        f"method=ce task.inner_optimiser=muon {AUGMENTATION}",
        "method=ce trainer.compile=true",
        "method=ce trainer.compile=true trainer.replay=false",
    ],
)
def test_cuda_matches_the_cpu(deterministic_cudnn, settings):
    actual = compute_displacements(f"{settings} task.inner_lr=1e-3", "cuda:0")
    expected = compute_displacements(f"{settings} task.inner_lr=1e-3 trainer.compile=false", "cpu")
    # An adaptive metric amplifies rounding to a full step wherever a gradient is near zero.
    tolerance = 0.05 if "ada_nstorm" in settings else 1e-3
    for actual_part, expected_part in zip(actual, expected, strict=True):
        assert (actual_part.cpu() - expected_part).norm() < tolerance * expected_part.norm()
