"""Move, index and pass the inputs of a user's batch, which may be any nested structure."""

import copy
import inspect
from collections import UserDict
from collections.abc import Callable, Mapping
from numbers import Number
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map

from nstorm.errors import InputError

Arguments = tuple[tuple[Any, ...], dict[str, Any]]


def move_to_device(inputs: Any, device: torch.device) -> Any:
    """Return ``inputs`` with every tensor detached and on ``device``."""
    return _map_fields(
        lambda field: field.detach().to(device) if isinstance(field, Tensor) else field, inputs
    )


def count_rows(inputs: Any) -> int | None:
    """Return the common length of the tensors in ``inputs``, or None if there is none."""
    lengths = {len(field) for field in _list_fields(inputs) if _is_array(field)}
    return lengths.pop() if len(lengths) == 1 else None


def is_indexable(inputs: Any, row_count: int) -> bool:
    """Return whether every field of ``inputs`` is a constant or certainly has one item a row.

    That does not hold for a graph's edge list, for example, or for an object of an unknown class.

    Raises:
        InputError: ``inputs`` holds only tensors of one length, which is not ``row_count``.
    """
    fields = [field for field in _list_fields(inputs, row_count) if not _is_constant(field)]
    if fields and all(map(_is_array, fields)) and count_rows(fields) not in (None, row_count):
        raise InputError(f"the batch has {len(fields[0])} rows and {row_count} labels")

    def has_one_item_per_row(field: Any) -> bool:
        if not _is_sequence(field, row_count):
            is_sparse = isinstance(field, Tensor) and field.layout != torch.strided
            return _is_array(field) and len(field) == row_count and not is_sparse
        # An item of that length could be a field, in a sequence of fields.
        return not any(
            _is_sequence(item, row_count) or (_is_array(item) and len(item) == row_count)
            for item in field
        )

    return bool(fields) and all(map(has_one_item_per_row, fields))


def index_rows(inputs: Any, is_selected: np.ndarray) -> Any:
    """Return the rows of indexable ``inputs`` where the boolean ``is_selected`` is True."""
    rows = np.flatnonzero(is_selected)

    def index_field(field: Any) -> Any:
        if isinstance(field, list | tuple):
            return type(field)(field[row] for row in rows)
        return field[rows] if _is_array(field) else field

    return _map_fields(index_field, inputs, len(is_selected))


def bind_arguments(model: nn.Module, inputs: Any) -> Arguments:
    """Return the positional and keyword arguments with which to call ``model``.

    ``inputs`` is one argument, except that a mapping or sequence is unpacked where ``forward``
    requires that, and so is a mapping of several of ``forward``'s parameters, as from a tokenizer.
    """
    if not isinstance(inputs, Mapping | tuple | list):
        return (inputs,), {}
    signature = inspect.signature(getattr(model, "_orig_mod", model).forward)
    unpacked = ((), dict(inputs)) if isinstance(inputs, Mapping) else (tuple(inputs), {})

    def accepts(arguments: Arguments) -> bool:
        try:
            signature.bind(*arguments[0], **arguments[1])
        except TypeError:
            return False
        return True

    packed: Arguments = (inputs,), {}
    names_parameters = not signature.parameters.keys().isdisjoint(unpacked[1])
    prefers_unpacked = (names_parameters and len(signature.parameters) > 1) or not accepts(packed)
    return unpacked if prefers_unpacked and accepts(unpacked) else packed


def call_model(model: nn.Module, inputs: Any) -> Any:
    """Return the output of ``model`` for ``inputs``, passed as by ``bind_arguments``."""
    args, kwargs = bind_arguments(model, inputs)
    return model(*args, **kwargs)


def _map_fields(function: Callable[[Any], Any], inputs: Any, row_count: int | None = None) -> Any:
    """Apply ``function`` to every leaf. A sequence of ``row_count`` items is a leaf."""

    def map_leaf(leaf: Any) -> Any:
        if not isinstance(leaf, UserDict):  # A tokenizer's batch, which pytree does not enter.
            return function(leaf)
        mapped = copy.copy(leaf)
        mapped.update(_map_fields(function, leaf.data, row_count))
        return mapped

    return tree_map(map_leaf, inputs, is_leaf=lambda node: _is_sequence(node, row_count))


def _list_fields(inputs: Any, row_count: int | None = None) -> list[Any]:
    fields: list[Any] = []
    _map_fields(fields.append, inputs, row_count)
    return fields


def _is_sequence(value: Any, length: int | None) -> bool:
    return type(value) in (list, tuple) and len(value) == length


def _is_array(value: Any) -> bool:
    return isinstance(value, Tensor | np.ndarray) and value.ndim > 0


def _is_constant(value: Any) -> bool:
    return value is None or isinstance(value, Number | str) or getattr(value, "ndim", None) == 0
