"""Files of tensors: written atomically, and loaded without running any code from them."""

import io
from pathlib import Path
from typing import Any

import torch

from nstorm.errors import InputError
from nstorm.storage.files import write_atomic


def save_tensors(path: Path, content: Any) -> None:
    """Replace ``path`` atomically with ``content``, in the format of ``torch.save``."""
    # Serialise in memory, because torch.save converts ENOSPC into a RuntimeError.
    buffer = io.BytesIO()
    torch.save(content, buffer)
    write_atomic(path, buffer.getvalue())


def load_tensors(path: Path) -> Any:
    """Load tensors and plain containers from ``path`` onto the CPU.

    Raises:
        InputError: If the file is missing or corrupt, or contains other objects.
    """
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except ImportError as error:  # torch reads .safetensors through that package
        raise InputError(f"reading {path} needs the package {error.name}") from None
    except Exception:  # Unpickling a damaged file can raise anything.
        raise InputError(f"{path} is missing, damaged, or holds more than tensors") from None
