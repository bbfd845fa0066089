"""Find, before the first step, what would keep a user's model from training."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from nstorm.deep.flat_module import get_trainable_parameters, to_logit_matrix, unwrap_logits
from nstorm.errors import InputError
from nstorm.library.inputs import call_model

_LINEAR_NODES = "Addmm", "Mm", "Mv", "Bmm", "Linear", "Convolution"
_PASS_THROUGH_NODES = "View", "UnsafeView", "Squeeze", "Unsqueeze", "Select", "Slice", "ToCopy"
_ACTIVATION_NODES = "Sigmoid", "Softmax", "LogSigmoid", "LogSoftmax", "Hardsigmoid"
_INVERSE_NODES = "Logit", "Sub", "Div"
_SIGN_TRIAL_COUNT = 24
_PROBABILITY_MESSAGE = (
    "the model's output cannot change sign, so it holds probabilities or their logarithms, not "
    "logits: remove the last sigmoid, softmax or other activation"
)
_CHECKPOINT_WARNING = ".*None of the inputs have requires_grad=True"


@contextmanager
def use_evaluation_mode(model: nn.Module) -> Iterator[None]:
    """Put ``model`` in evaluation mode without autograd, and then restore each layer's mode."""
    modes = {module: module.training for module in model.modules()}
    try:
        with torch.no_grad():
            model.eval()
            yield
    finally:
        for module, mode in modes.items():
            module.training = mode


@contextmanager
def restore_tensors(tensors: list[Tensor]) -> Iterator[None]:
    """Undo changes to ``tensors`` on exit."""
    copies = [tensor.detach().clone() for tensor in tensors]
    try:
        yield
    finally:
        for tensor, copy in zip(tensors, copies, strict=True):
            tensor.detach().copy_(copy)


def get_device(model: nn.Module) -> torch.device:
    """Return the device of the trainable parameters.

    Raises:
        InputError: There is no trainable parameter, or they are on several devices.
    """
    devices = {parameter.device for parameter in get_trainable_parameters(model).values()}
    if not devices:
        raise InputError("the model has no parameter with requires_grad=True")
    if len(devices) > 1:
        names = ", ".join(sorted(map(str, devices)))
        raise InputError(f"the trainable parameters must be on one device, but are on {names}")
    return devices.pop()


def initialise_lazy_layers(model: nn.Module, inputs: Any) -> None:
    """Give lazy layers their shapes, by a forward pass on ``inputs``.

    Raises:
        InputError: The pass does not reach a lazy layer.
    """

    def list_lazy_names() -> list[str]:
        tensors = [*model.named_parameters(), *model.named_buffers()]
        return [name for name, tensor in tensors if is_lazy(tensor)]

    if list_lazy_names():
        with use_evaluation_mode(model):
            call_model(model, inputs)
    if names := list_lazy_names():
        raise InputError(
            f"{names[0]} is still uninitialised after a forward pass: give its layer an input size"
        )


@torch.enable_grad()
def check_model_output(model: nn.Module, inputs: Any, label_shape: tuple[int, ...]) -> Tensor:
    """Check and return the logits of ``model`` for ``inputs``. The model is left unchanged.

    Raises:
        InputError: The output does not fit ``label_shape``, does not consist of logits, or does not
            pass gradients to the parameters.
    """
    with restore_tensors(list(model.buffers())), warnings.catch_warnings():
        warnings.filterwarnings("error", _CHECKPOINT_WARNING, UserWarning)
        try:
            output = unwrap_logits(call_model(model, inputs))
        except UserWarning as warning:
            raise InputError(
                f"a checkpointed layer would get no gradient ({warning}): pass use_reentrant=False"
            ) from None
        logits = to_logit_matrix(output, *label_shape)
        if logits.grad_fn is None:
            raise InputError("the model's output does not depend on any trainable parameter")
        if not (_ends_in_linear_layer(output) or _takes_both_signs(model, inputs, output.detach())):
            raise InputError(_PROBABILITY_MESSAGE)
    return logits.detach()


def check_graph_has_no_final_activation(output: Tensor) -> None:
    """Reject probabilities by their autograd graph, for a caller that cannot rerun the model.

    Raises:
        InputError: Every path from ``output`` meets a sigmoid or softmax before a linear layer.
    """
    nodes = [output.grad_fn] if output.grad_fn else []
    for node in nodes:  # The list grows, as the queue of a breadth-first search.
        if node.name().startswith(_LINEAR_NODES + _INVERSE_NODES) or not node.next_functions:
            return
        if not node.name().startswith(_ACTIVATION_NODES):
            nodes += [parent for parent, _ in node.next_functions if parent and parent not in nodes]
    if nodes:
        raise InputError(_PROBABILITY_MESSAGE)


def _ends_in_linear_layer(output: Tensor) -> bool:
    node = output.grad_fn
    while node and node.name().startswith(_PASS_THROUGH_NODES):
        node = node.next_functions[0][0]
    return node is not None and node.name().startswith(_LINEAR_NODES)


@torch.no_grad()
def _takes_both_signs(model: nn.Module, inputs: Any, output: Tensor) -> bool:
    """Return whether random weights of growing size give both positive and negative outputs.

    Logits do, while probabilities and log-probabilities never do, however they are computed.
    """
    parameters: list[Tensor] = list(get_trainable_parameters(model).values())
    generator = torch.Generator().manual_seed(0)
    has_positive = has_negative = False
    with restore_tensors(parameters), use_evaluation_mode(model):
        for trial in range(_SIGN_TRIAL_COUNT):
            has_positive |= bool((output > 0).any())
            has_negative |= bool((output < 0).any())
            if has_positive and has_negative:
                return True
            for parameter in parameters:
                noise = torch.randn(parameter.shape, generator=generator)
                parameter.copy_(noise * 0.05 * 1.3**trial)
            output = unwrap_logits(call_model(model, inputs))
    return False
