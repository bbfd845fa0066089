"""The context managers around one step of ``AUCTrainer``."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch
from torch import nn

from nstorm.deep.flat_module import FlatModule
from nstorm.deep.problem import DeepAUC
from nstorm.errors import InputError
from nstorm.hardware import Precision, uses_bfloat16
from nstorm.kernels.dispatch import gains_from_bfloat16
from nstorm.problem import State


@contextmanager
def undo_on_error(model: nn.Module, problem: DeepAUC, state: State) -> Iterator[None]:
    """Restore ``model`` and the inner optimiser to ``state`` if the block raises."""
    velocity = problem.velocity
    buffers = [buffer.clone() for buffer in model.buffers()]
    try:
        yield
    except BaseException as error:
        problem.velocity = velocity
        problem.network.assign(problem.get_scoring_weights(state))
        for buffer, saved_buffer in zip(model.buffers(), buffers, strict=True):
            buffer.copy_(saved_buffer)
        if isinstance(error, ValueError) and "more than 1 value per channel" in str(error):
            raise InputError(
                f"BatchNorm cannot train on one row ({error}): give the DataLoader drop_last=True"
            ) from None
        raise
    finally:
        torch.clear_autocast_cache()  # A surrounding autocast may hold casts of old weights.


@contextmanager
def configure_passes(model: nn.Module, network: FlatModule, precision: Precision) -> Iterator[None]:
    """Select training mode and the precision of ``network``, and suspend the caller's autocast.

    float16 would need loss scaling, so a surrounding autocast of either dtype means bfloat16.
    """
    device_type = network.device.type
    has_autocast = torch.amp.is_autocast_available(device_type)
    is_in_autocast = has_autocast and torch.is_autocast_enabled(device_type)
    has_convolution = any(
        p.ndim == 4 and p.dtype == torch.float32 for p in network.parameters.values()
    )
    is_faster = has_convolution and gains_from_bfloat16(network.modules[0], network.device)
    network.bfloat16 = uses_bfloat16(precision, is_in_autocast or is_faster)
    if not model.training:
        model.train()
    with torch.autocast(device_type, enabled=False) if is_in_autocast else nullcontext():
        yield
