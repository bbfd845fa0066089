"""Split a state along its run axis for checkpoints, and stack the parts again."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from nstorm.problem import State


def select_run_state(state: State, index: int) -> dict[str, Any]:
    """Return the fields of ``state`` for the run at ``index``, with tensors copied to the CPU."""

    def copy_row(tensor: Tensor) -> Tensor:
        return tensor[index].to("cpu", copy=True)

    return vars(state) | {
        "x": copy_row(state.x),
        "y": None if state.y is None else copy_row(state.y),
        "memory": {key: copy_row(tensor) for key, tensor in state.memory.items()},
    }


def stack_states(rows: Sequence[Mapping[str, Any]], device: torch.device) -> State:
    """Stack ``select_run_state`` results of runs at the same step into a state on ``device``."""

    def stack(parts: Sequence[Mapping[str, Any]], key: str) -> Any:
        if parts[0][key] is None:
            return None
        return torch.stack([part[key] for part in parts]).to(device)

    memories = [row["memory"] for row in rows]
    memory = {key: stack(memories, key) for key in memories[0]}
    return replace(State(**rows[0]), x=stack(rows, "x"), y=stack(rows, "y"), memory=memory)
