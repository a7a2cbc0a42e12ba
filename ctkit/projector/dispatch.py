"""Which back end serves a device."""

import logging
import os
from functools import cache

from ctkit.errors import CtkitError, suggest
from ctkit.geometry import Geometry
from ctkit.projector.backend import Backend
from ctkit.projector.devices import is_out_of_memory

log = logging.getLogger(__name__)

BACKENDS = ("auto", "cpu", "triton", "pyronn")


def resolve_backend(name: str, device: str) -> str:
    if name not in BACKENDS:
        raise CtkitError(f"there is no back end '{name}'. {suggest(str(name), BACKENDS)}")
    if name == "auto":
        return _best_backend(device)
    if name == "triton" and (problem := _triton_problem(device)):
        raise CtkitError(f"the triton back end cannot run: {problem}. Use --backend auto.")
    return name


def make_backend(name: str, geometry: Geometry, device: str, threads: int) -> Backend:
    if name == "triton":
        from ctkit.projector.gpu.backend import TritonBackend

        return TritonBackend(geometry, device)
    if name == "pyronn":
        from ctkit.projector.pyronn import PyronnBackend

        return PyronnBackend(geometry, device)
    from ctkit.projector.cpu.backend import CpuBackend  # numba is slow to load

    return CpuBackend(geometry, threads)


@cache
def _best_backend(device: str) -> str:
    if not device.startswith("cuda"):
        return "cpu"
    if problem := _triton_problem(device):
        log.warning("the projector runs on the CPU, which is much slower: %s.", problem)
        return "cpu"
    return "triton"


@cache
def _triton_problem(device: str) -> str | None:
    is_interpreted = device == "cpu" and os.environ.get("TRITON_INTERPRET") == "1"
    if not (device.startswith("cuda") or is_interpreted):
        return f"it needs a CUDA or ROCm device, not '{device}'"
    try:
        from ctkit.projector.gpu.backend import check

        check(device)
    except Exception as error:  # a compiler, its driver and a linker each fail in their own way
        if is_out_of_memory(error):
            raise
        if isinstance(error, ModuleNotFoundError) and error.name == "triton":
            return "Triton is not installed"
        last_line = (str(error).strip() or type(error).__name__).splitlines()[-1]
        return f"Triton fails on {device} ({last_line.rstrip('.')})"
    return None
