"""Start a command under Hydra, and convert its config and its errors."""

import io
import sys
from collections.abc import Callable
from typing import Any

import hydra
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from nstorm.cli.arguments import quote_overrides
from nstorm.config.presets import CONFIG_DIRECTORY
from nstorm.console import log_to_console
from nstorm.errors import InputError


def resolve_config(config: DictConfig) -> dict[str, Any]:
    """Return ``config`` as plain containers, with its interpolations resolved.

    Raises:
        InputError: If a mandatory value is missing, or an interpolation fails.
    """
    try:
        container = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    except OmegaConfBaseException as error:
        raise InputError(f"{error.full_key}: {str(error).splitlines()[0]}") from None
    assert isinstance(container, dict)
    return {str(key): value for key, value in container.items()}


def launch(config_name: str, command: Callable[[DictConfig], Any]) -> None:
    """Call ``command`` with ``conf/{config_name}.yaml`` and the overrides in ``sys.argv``."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        sys.argv[1:] = quote_overrides(sys.argv[1:])
        with log_to_console():
            # A relative config path would break an editable install.
            hydra.main(str(CONFIG_DIRECTORY), config_name, version_base="1.3")(command)()
    except InputError as error:
        raise to_system_exit(error) from None
    except KeyboardInterrupt:
        sys.exit(130)


def to_system_exit(error: Exception) -> SystemExit:
    """Return an exit with status 1 that prints ``error`` without a traceback."""
    return SystemExit(f"error: {error}")
