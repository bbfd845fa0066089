"""Build a method from its name, with the same defaults as the command line."""

from typing import Any

from nstorm.config.presets import load_preset
from nstorm.methods import Method


def resolve_method(method: str | Method, *layers: dict[str, Any]) -> Method:
    """Return ``method`` with the settings in ``layers`` applied.

    Args:
        method: The name of a file in ``conf/method``, or a ``Method``.
        layers: Settings in increasing priority, ending with the user's. A ``Method`` instance is
            already configured, so only the last layer applies to it.

    Raises:
        InputError: The name is unknown or a setting is invalid.
    """
    if isinstance(method, Method):
        return type(method).parse(method.model_dump() | layers[-1])
    values = load_preset("method", method)
    for layer in layers:
        values |= layer
    return Method.parse(values)
