"""Choose the device and precision, and configure the host for fast passes."""

import ctypes
import os
import platform
from functools import cache
from pathlib import Path
from typing import Literal

import torch

from nstorm.errors import InputError

Precision = Literal["auto", "fp32", "bf16"]


def choose_device(name: str) -> torch.device:
    """Return the device called ``name``. ``auto`` is CUDA wherever there is a GPU.

    Raises:
        InputError: If that GPU does not work.
    """
    if name == "cpu" or (name == "auto" and not (torch.cuda.is_available() or _is_gpu_present())):
        return torch.device("cpu")
    device = torch.device("cuda" if name == "auto" else name)
    try:
        torch.ones(1, device=device).add_(1).item()
    except (AssertionError, RuntimeError) as error:
        raise InputError(
            f"the GPU cannot be used ({str(error).strip().splitlines()[0]}). Install a build of "
            "torch that fits the driver, or ask for trainer.device=cpu"
        ) from None
    return device


def _is_gpu_present() -> bool:
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return not is_hidden and any(Path("/dev").glob("nvidia[0-9]*"))


def has_native_bfloat16(device: torch.device) -> bool:
    """Return whether ``device`` computes bfloat16 in hardware."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and ("avx512_bf16" in _read_cpu_info("flags").split() or has_amx())


def has_amx() -> bool:
    """Return whether the CPU has Intel's bfloat16 matrix units."""
    return "amx_bf16" in _read_cpu_info("flags").split()


def uses_bfloat16(precision: Precision, is_faster: bool) -> bool:
    """Return whether passes run in bfloat16, which ``auto`` does where it ``is_faster``."""
    return precision == "bf16" or (precision == "auto" and is_faster)


def describe_device(device: torch.device) -> str:
    """Return the name of the GPU, or of the CPU with torch's thread count."""
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return (
        f"{_read_cpu_info('model name') or platform.machine()}, {torch.get_num_threads()} thread(s)"
    )


@cache
def _read_cpu_info(key: str) -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    return next((line.partition(":")[2].strip() for line in lines if line.startswith(key)), "")


@cache
def configure_malloc() -> None:
    """Make glibc reuse freed blocks, for the rest of the process.

    By default it returns every activation to the kernel and faults it in again in the next
    pass, which is about a quarter of a ResNet20 pass on the CPU.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_max, 0)
        libc.mallopt(trim_threshold, 2**31 - 1)
