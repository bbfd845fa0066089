"""The collectives of one run across several processes. In a single process they do nothing."""

import os
from collections.abc import Iterable

import torch
import torch.distributed as dist
from torch import Tensor

from nstorm.errors import InputError


class Communicator:
    """The default process group, if ``enabled`` and there is one.

    Args:
        device: The device of this rank's model.
        enabled: Whether to join the process group.

    Raises:
        InputError: A launcher started several ranks, but there is no process group.
    """

    def __init__(self, device: torch.device, *, enabled: bool) -> None:
        has_group = enabled and dist.is_available() and dist.is_initialized()
        world_size = os.environ.get("WORLD_SIZE", "1")
        if enabled and not has_group and world_size not in ("", "1"):
            raise InputError(
                f"WORLD_SIZE={world_size}, but there is no process group, so each rank would train "
                "its own model: call torch.distributed.init_process_group() first, or pass "
                "distributed=False"
            )
        self.device = device
        self.rank = dist.get_rank() if has_group else 0
        self.world_size = dist.get_world_size() if has_group else 1

    def all_gather[T](self, value: T) -> list[T]:
        """Return every rank's ``value``, in rank order."""
        values = [value] * self.world_size
        if self.world_size > 1:
            # NCCL sends objects from the current CUDA device. An index of -1 selects none.
            with torch.cuda.device(self.device if self.device.type == "cuda" else -1):
                dist.all_gather_object(values, value)
        return values

    def all_reduce(self, tensor: Tensor) -> Tensor:
        """Sum ``tensor`` over the ranks in place, and return it."""
        if self.world_size > 1:
            dist.all_reduce(tensor)
        return tensor

    def broadcast(self, tensors: Iterable[Tensor]) -> None:
        """Overwrite each of ``tensors`` with rank 0's."""
        for tensor in tensors if self.world_size > 1 else []:
            contiguous = tensor.detach().contiguous()
            dist.broadcast(contiguous, 0)
            tensor.detach().copy_(contiguous)
