"""Which back end serves a device. With an Apple or Intel GPU, the projector stays on the CPU."""

import logging
import os
from functools import cache
from importlib import import_module

from ctkit.errors import CtkitError, UsageError, suggest
from ctkit.geometry import Geometry
from ctkit.projector.backend import Backend, last_line

log = logging.getLogger(__name__)

BACKENDS = ("auto", "cpu", "triton", "pyronn")

_faults: dict[str, str] = {}
"""For each device on which Triton's kernels have failed, how."""


def resolve_backend(name: str, device: str) -> str:
    if name not in BACKENDS:
        raise UsageError(f"there is no back end '{name}'. {suggest(str(name), BACKENDS)}")
    if name == "auto" and not _is_gpu(device):
        return "cpu"
    if name not in ("auto", "triton"):
        return name
    if not (problem := _faults.get(device) or _triton_problem(device)):
        return "triton"
    if name == "triton":
        raise CtkitError(f"the triton back end cannot run: {problem}. Use --backend auto.")
    _warn_once(problem)
    return "cpu"


def distrust_triton(device: str, fault: str) -> None:
    """From now on, `resolve_backend` gives another back end there, or refuses."""
    _faults[device] = fault


def make_backend(name: str, geometry: Geometry, device: str, threads: int) -> Backend:
    if name == "triton":
        from ctkit.projector.gpu.checked import CheckedBackend

        return CheckedBackend(geometry, device)
    if name == "pyronn":
        from ctkit.projector.pyronn import PyronnBackend

        return PyronnBackend(geometry, device)
    from ctkit.projector.cpu.backend import CpuBackend  # numba is slow to load

    return CpuBackend(geometry, threads)


def _is_gpu(device: str) -> bool:
    """torch calls AMD's GPUs cuda too."""
    return device.startswith("cuda")


@cache
def _warn_once(problem: str) -> None:
    log.warning("the projector runs on the CPU, which is much slower: %s.", problem)


@cache
def _triton_problem(device: str) -> str | None:
    is_interpreted = device == "cpu" and os.environ.get("TRITON_INTERPRET") == "1"
    if not (_is_gpu(device) or is_interpreted):
        return f"it needs a CUDA or ROCm device, not '{device}'"
    try:
        import_module("ctkit.projector.gpu.backend")
    except Exception as error:  # a Triton of another torch, or system, fails in many ways
        if isinstance(error, ModuleNotFoundError) and error.name == "triton":
            return "Triton is not installed"
        return f"Triton does not load ({last_line(error)})"
    return None
