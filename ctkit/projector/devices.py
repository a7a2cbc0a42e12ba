"""Choosing the device to compute on. torch is imported only when there is a GPU to use."""

import logging
import os
import platform
import re
import sys
from pathlib import Path

from ctkit.cores import Gpus, holds_a_gpu
from ctkit.errors import CtkitError, UsageError
from ctkit.projector.torch_build import cuda_of_driver, wrong_build

log = logging.getLogger(__name__)

_NAME = re.compile(r"cpu|mps|(cuda|xpu)(?::(\d+))?")
_OUT_OF_MEMORY = re.compile(
    r"out of memory|can't allocate memory|_ALLOC_FAILED|invalid buffer size", re.IGNORECASE
)
_DEVICES, _MOST_GPUS = Path("/dev"), 64
_in_use: list[str] = []


def resolve_device(name: str = "auto", *, uses_torch: bool = False, gpu: int = 0) -> str:
    """torch's full name for a device that works: "cpu", "cuda:0", "mps", ...

    "auto" takes a GPU if there is one. Apple's GPU runs networks but no projector, so "auto" takes
    it only for work that `uses_torch` anyway. `gpu` is the one that is meant by a name without a
    number.
    """
    name = str(name)
    if name == "auto":
        return _best_device(uses_torch, gpu)
    if not (match := _NAME.fullmatch(name)):
        raise UsageError(f"there is no device '{name}'. Choose auto, cpu, cuda, cuda:N or mps.")
    device = f"{match[1]}:{int(match[2] or gpu)}" if match[1] else name
    if problem := _problem(device):
        raise CtkitError(f"cannot use the device '{name}': {problem}. --device cpu always works.")
    return device


def describe_device(device: str) -> str:
    """A resolved device in words, such as "cuda:0 (NVIDIA H100 80GB HBM3, 79 GiB)"."""
    if not device.startswith("cuda"):
        return "mps (Apple GPU)" if device == "mps" else device
    import torch

    gpu = torch.cuda.get_device_properties(device)
    return f"{device} ({gpu.name}, {gpu.total_memory / 2**30:.0f} GiB)"


def processor_name(device: str) -> str:
    """A GPU's name, or the CPU's design, such as "znver3": a virtual machine hides its model."""
    if device.startswith("cuda"):
        import torch

        return str(torch.cuda.get_device_properties(device).name)
    from llvmlite import binding

    return str(binding.get_host_cpu_name())


def is_out_of_memory(error: BaseException) -> bool:
    """Whether a smaller batch may mend this error, on any device."""
    if isinstance(error, MemoryError):
        return True
    # torch's own class is a RuntimeError, and cuFFT, Apple and the CPU allocator raise plain ones.
    return isinstance(error, RuntimeError) and (
        type(error).__name__ == "OutOfMemoryError" or bool(_OUT_OF_MEMORY.search(str(error)))
    )


def gpus_to_reserve(device: str) -> Gpus:
    """The GPUs of which a job on `device` must have one to itself. This imports no torch."""
    if device == "auto":
        is_used = (_has_nvidia_gpu() or _has_amd_gpu()) and not wrong_build()
    else:
        is_used = device.startswith("cuda") and not _is_hidden("CUDA_VISIBLE_DEVICES")
    if not is_used:
        return Gpus()
    count = _count_nvidia_gpus() or 1
    visible = os.environ.get("CUDA_VISIBLE_DEVICES") or ",".join(map(str, range(count)))
    names, number = [name.strip() for name in visible.split(",")], device.partition(":")[2]
    if number.isdigit():
        return Gpus(names[int(number) :][:1] or [number], hides_others=False)
    return Gpus(names)


def use_device(device: str) -> None:
    """Name the resolved device that this process computes on, for `wait_for_gpu`."""
    _in_use[:] = [] if device == "cpu" else [device]


def wait_for_gpu() -> None:
    """A GPU works through a queue. A clock that did not wait would time only the queueing."""
    for device in _in_use:
        import torch

        torch.accelerator.synchronize(device)


def _best_device(uses_torch: bool, gpu: int) -> str:
    # A job for which a GPU was reserved must use it, or say why not.
    if holds_a_gpu() or _has_nvidia_gpu() or _has_amd_gpu():
        if not (problem := _problem(f"cuda:{gpu}")):
            return f"cuda:{gpu}"
        log.warning("there is a GPU, but %s. Using the CPU.", problem)
    is_apple = sys.platform == "darwin" and platform.machine() == "arm64"
    return "mps" if uses_torch and is_apple and not _problem("mps") else "cpu"


def _is_hidden(variable: str) -> bool:
    """Drivers read the list up to its first bad entry, so "" and "-1" hide every GPU."""
    first = os.environ.get(variable, "0").split(",")[0].strip()
    return not (first.isdigit() or first.startswith(("GPU-", "MIG-")))


def _has_nvidia_gpu() -> bool:
    if _is_hidden("CUDA_VISIBLE_DEVICES"):
        return False
    # Clusters install the driver on nodes without a GPU too, so the library alone proves nothing.
    under_wsl = (_DEVICES / "dxg").exists()
    if sys.platform == "linux" and not (_count_nvidia_gpus() or under_wsl):
        return False
    return cuda_of_driver() is not None


def _count_nvidia_gpus() -> int:
    """It asks for each by name, since a confined solver cannot list the folder."""
    return sum((_DEVICES / f"nvidia{number}").exists() for number in range(_MOST_GPUS))


def _has_amd_gpu() -> bool:
    hidden = any(_is_hidden(f"{maker}_VISIBLE_DEVICES") for maker in ("CUDA", "HIP", "ROCR"))
    return not hidden and os.access("/dev/kfd", os.R_OK | os.W_OK)


def _problem(device: str) -> str | None:
    """Why torch cannot compute there, if it cannot."""
    if device == "cpu":
        return None
    kind, _, index = device.partition(":")
    if kind == "cuda" and (problem := wrong_build()):
        return problem
    import torch

    count = getattr(torch, kind).device_count()
    if count == 0:
        return f"torch finds no {kind} device"
    if int(index or 0) >= count:
        return f"torch finds only {', '.join(f'{kind}:{i}' for i in range(count))}"
    try:
        torch.ones(1, device=device).item()  # fails on an old driver or an unsupported chip
    except RuntimeError as error:
        return f"torch fails on it ({str(error).strip().splitlines()[0].rstrip('.')})"
    return None
