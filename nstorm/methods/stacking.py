"""Advance runs with different numeric settings together, on the run axis of one problem."""

from collections.abc import Hashable, Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from nstorm.methods.base import Method
from nstorm.methods.single_loop import Coefficients, SingleLoop
from nstorm.problem import State

PER_RUN_SETTINGS = {*Coefficients._fields, "m", "eta_power", "beta_power", "c1", "c2"} - {"eta"}
"""The ``SingleLoop`` settings that may differ between the runs of one state."""


class StackedSingleLoop(SingleLoop):
    """A ``SingleLoop`` in which run r has the settings of ``members[member_indices[r]]``."""

    members: tuple[SingleLoop, ...]
    member_indices: tuple[int, ...]

    def compute_coefficients(self, state: State, decay: float) -> Coefficients:
        # Python computes the powers, as for a single method: torch.pow may round differently.
        weights = [member.compute_weights(state.t + 1, decay) for member in self.members]
        columns = np.array(weights).T.take(self._member_index_array, axis=1)
        eta, beta, alpha = torch.from_numpy(columns).to(state.x).unbind()
        return Coefficients(eta, beta, alpha, *self._constants.to(state.x).unbind())

    @cached_property
    def _member_index_array(self) -> np.ndarray:
        return np.array(self.member_indices)[:, None]

    @cached_property
    def _constants(self) -> Tensor:
        """The coefficients that do not depend on the step, with shape (count, runs, 1)."""
        table = np.array([member.get_constants() for member in self.members])
        return torch.from_numpy(table.T.take(self._member_index_array, axis=1))


def _get_per_run_settings(method: Method) -> set[str]:
    # A subclass may read any setting as a number, so it does not inherit the declaration.
    return set(vars(type(method)).get("per_run_settings", ()))


def get_stacking_key(method: Method) -> Hashable:
    """Return a key that is equal for methods that ``stack_methods`` can combine."""
    if type(method) is not SingleLoop:
        return type(method), method.model_dump_json(exclude=_get_per_run_settings(method))
    return method.model_dump_json(exclude=PER_RUN_SETTINGS), method.v_weight < 1


def stack_methods(methods: Sequence[Method], device: torch.device | str = "cpu") -> Method:
    """Return a method whose step advances run r with the settings of ``methods[r]``.

    In float64, each run's state equals, bit for bit, the state that its own method computes. The
    caller must ``check`` each method against the problem.

    Args:
        methods: One method for each row of the run axis.
        device: The device of the problem's tensors.

    Raises:
        ValueError: The methods' stacking keys differ.
    """
    if len(set(map(get_stacking_key, methods))) != 1:
        raise ValueError(
            "stacked methods must have one class and differ only in its per-run settings, and "
            "v_weight must be below 1 for all of them or for none"
        )
    if all(method == methods[0] for method in methods):
        return methods[0]
    if type(methods[0]) is not SingleLoop:
        columns = {
            key: torch.from_numpy(np.array([[getattr(m, key)] for m in methods], float)).to(device)
            for key in _get_per_run_settings(methods[0])
        }
        return methods[0].model_copy(update=columns)
    indices = {method: index for index, method in enumerate(dict.fromkeys(methods))}
    return StackedSingleLoop.parse(
        methods[0].model_dump()
        | {"members": tuple(indices), "member_indices": [indices[method] for method in methods]}
    )
