"""Open W&B runs without prompting for a key or waiting for an unreachable server."""

import logging
import os
import subprocess
import urllib.error
import urllib.request
from functools import cache
from http.client import HTTPException
from importlib.util import find_spec
from typing import Any, Literal

from nstorm.config.settings import Settings

logger = logging.getLogger(__name__)

Mode = Literal["online", "offline", "disabled"]

_PROBE_TIMEOUT_SECONDS = 3


class WandbSettings(Settings):
    """The ``wandb`` section of the config."""

    mode: Literal["auto"] | Mode
    project: str
    entity: str | None


@cache
def resolve_mode(requested_mode: Literal["auto"] | Mode) -> Mode:
    """Return the mode to pass to ``wandb.init``.

    ``auto`` takes the mode from wandb's own settings, which ``wandb offline`` and ``WANDB_MODE``
    change. The result is ``online`` only if wandb has credentials and its server responds.
    """
    if requested_mode == "disabled":
        return "disabled"
    if find_spec("wandb") is None:
        if requested_mode != "auto":
            logger.warning("wandb is not installed, so wandb.mode=%s is ignored", requested_mode)
        return "disabled"
    # wandb's telemetry ignores the mode of a run, and its shutdown hook prints a warning.
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    os.environ.setdefault("WANDB_SILENT", "true")
    if requested_mode == "offline":
        return "offline"

    import wandb

    settings = wandb.setup().settings
    if requested_mode == "auto" and settings.mode == "disabled":
        return "disabled"
    if requested_mode == "auto" and settings.mode in ("offline", "dryrun"):
        return "offline"
    if not _load_credentials(settings):
        if requested_mode == "online":
            logger.warning("W&B has no valid API key (run `wandb login`), so logging is offline")
        return "offline"
    if not _is_server_reachable(settings):
        logger.warning("The W&B server is unreachable, so logging is offline; `make sync` uploads")
        return "offline"
    return "online"


def _load_credentials(settings: Any) -> bool:
    """Let wandb find its credentials, without a request, and return whether it has any."""
    import wandb

    configured_mode = settings.mode
    settings.mode = "online"  # In any other mode, login() returns False without a search.
    try:
        return wandb.login(prompt=False, verify=False)
    except wandb.errors.AuthenticationError:
        logger.warning("The W&B credentials are malformed; run `wandb login`")
        return False
    finally:
        settings.mode = configured_mode


def _is_server_reachable(settings: Any) -> bool:
    proxies = {"http": settings.http_proxy, "https": settings.https_proxy}
    proxies = urllib.request.getproxies() | {scheme: url for scheme, url in proxies.items() if url}
    opener = urllib.request.build_opener(urllib.request.ProxyHandler(proxies))
    try:
        opener.open(settings.base_url, timeout=_PROBE_TIMEOUT_SECONDS).close()
    except urllib.error.HTTPError as error:
        error.close()
    except (OSError, HTTPException):
        return False
    return True


@cache
def _get_git_commit() -> str | None:
    """Return the commit that the working directory has checked out, if it is in a repository."""
    try:
        command = ["git", "rev-parse", "HEAD"]
        return subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL).strip()
    except (OSError, subprocess.CalledProcessError):
        return None


def open_run(
    settings: WandbSettings, *, monitor_system: bool = False, **init_arguments: Any
) -> Any:
    """Start a silent W&B run that can be open at the same time as others.

    Args:
        settings: The mode, project and entity.
        monitor_system: Whether to log CPU, GPU and memory statistics.
        **init_arguments: Further arguments of ``wandb.init``.
    """
    mode = resolve_mode(settings.mode)

    import wandb

    return wandb.init(
        mode=mode,
        project=settings.project,
        entity=settings.entity,
        reinit="create_new",
        settings=wandb.Settings(
            silent=True,
            console="off",
            init_timeout=30,
            finish_timeout=120,
            # wandb's own git support also uploads the remote's URL, which can contain a token.
            disable_git=True,
            git_commit=_get_git_commit(),
            x_disable_meta=True,
            x_disable_stats=not monitor_system,
            # The default is a cloud metadata address. Nothing can listen on port 0.
            x_stats_coreweave_metadata_base_url="http://127.0.0.1:0",
            x_save_requirements=False,
        ),
        **init_arguments,
    )
