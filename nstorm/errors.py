"""The error that users can act on."""


class InputError(ValueError):
    """A setting, file or batch cannot be used. The message names the cause."""
