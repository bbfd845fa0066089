"""Share a machine among jobs, and a GPU among the trials of one job."""

import gc
import socket
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from itertools import count
from pathlib import Path

import torch
from filelock import FileLock, Timeout

from nstorm.hardware import configure_malloc
from nstorm.runs.job import Job

Steps = Generator[None, None, None]
"""A generator that yields between training steps."""

WARMUP_STEPS = 4
"""After these, a trial has captured its CUDA graphs and allocated the memory that it trains in."""
_MAX_CONCURRENCY = 4
_MIN_FREE_MEMORY_FRACTION = 0.75
"""Another trial starts only while this much of the GPU's memory is free."""


@contextmanager
def reserve_device(job: Job) -> Iterator[torch.device]:
    """Yield the job's device, with torch's thread count and current device set for it.

    A task without a model defaults to one thread, on which it is fastest.
    """
    device = job.resolve_device()
    default_thread_count = torch.get_num_threads() if job.task.trains_model else 1
    configure_malloc()
    with ExitStack() as stack:
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(job.options.trainer.threads or default_thread_count)
        if device.type == "cuda":
            if device.index is None:
                slot = stack.enter_context(acquire_device_slot(job.options.output_dir))
                device = torch.device("cuda", slot % torch.cuda.device_count())
            stack.enter_context(torch.cuda.device(device))
            torch.backends.cudnn.benchmark = True
        yield device


@contextmanager
def acquire_device_slot(output_dir: Path) -> Iterator[int]:
    """Lock and yield the lowest index that no other job on this host holds, to choose a GPU."""
    for slot in count():
        lock = FileLock(output_dir / ".locks" / f"slot_{socket.gethostname()}_{slot}")
        try:
            acquired_lock = lock.acquire(blocking=False)
        except Timeout:
            continue
        with acquired_lock:
            yield slot
        return


def get_max_concurrency(job: Job, device: torch.device) -> int:
    """Return how many trials may be interleaved. Without CUDA graphs, the host is the limit."""
    return _MAX_CONCURRENCY if job.uses_cuda_graphs(device) else 1


def interleave_runs(runs: Iterable[Steps], max_concurrency: int, device: torch.device) -> None:
    """Step up to ``max_concurrency`` of ``runs`` in turn, each on its own stream, until all end."""
    pending_runs = deque(runs)
    active_runs: dict[Steps, AbstractContextManager[object]] = {}
    steps_since_start = 0
    with ExitStack() as stack:
        while pending_runs or active_runs:
            has_capacity = len(active_runs) < max_concurrency and steps_since_start >= WARMUP_STEPS
            if pending_runs and (not active_runs or (has_capacity and _has_free_memory(device))):
                run = stack.enter_context(closing(pending_runs.popleft()))
                active_runs[run] = create_stream_context(device)
                steps_since_start = 0
            for run, stream_context in list(active_runs.items()):
                with stream_context:
                    if next(run, run) is run:
                        del active_runs[run]
            steps_since_start += 1


def _has_free_memory(device: torch.device) -> bool:
    free, total = torch.cuda.mem_get_info(device) if device.type == "cuda" else (1, 1)
    return free >= _MIN_FREE_MEMORY_FRACTION * total


def create_stream_context(device: torch.device) -> AbstractContextManager[object]:
    """Return a reusable context that, on a GPU, directs work to a new stream."""
    if device.type != "cuda":
        return nullcontext()
    gc.collect()  # Collect finished runs so that empty_cache() can release their CUDA memory.
    torch.cuda.empty_cache()  # Cached blocks can be reused only by the stream that freed them.
    return torch.cuda.stream(torch.cuda.Stream(device))
