"""Whether the installed build of torch suits the machine's GPUs. This imports no torch."""

import ctypes
import runpy
import subprocess
import sys
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

_LEAST_DRIVERS = {12: 525, 13: 580}
_OLDEST_CHIP_OF_CUDA_13 = 7.5


def wrong_build() -> str | None:
    """Why torch can use no GPU here, however idle it is, with the way out."""
    build = _torch_build()
    name = f"torch {build['__version__']}"
    if build["hip"]:
        return None
    if not build["cuda"]:
        return f"{name} is built without CUDA or ROCm (install the build for your GPU)"
    cuda, offered = int(build["cuda"].split(".")[0]), cuda_of_driver()
    if not offered:
        return f"{name} is built for NVIDIA's GPUs, and there is no driver for those"
    if offered < cuda:
        driver = f"driver {_LEAST_DRIVERS[cuda]}" if cuda in _LEAST_DRIVERS else "a newer driver"
        return (
            f"{name} is built for CUDA {cuda}, which needs {driver}, and this driver is for CUDA "
            f"{offered} (update it, or install a build of torch for CUDA {offered})"
        )
    if cuda >= 13 and 0 < _newest_chip() < _OLDEST_CHIP_OF_CUDA_13:
        return (
            f"{name} is built for CUDA {cuda}, which leaves out the V100 and older GPUs (install "
            "torch's build cu126)"
        )
    return None


def cuda_of_driver() -> int | None:
    """The newest major version that NVIDIA's driver serves. Asking does not start the driver."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None
    version = ctypes.c_int()
    driver.cuDriverGetVersion(ctypes.byref(version))
    return version.value // 1000


@cache
def _torch_build() -> dict[str, Any]:
    package: Any = find_spec("torch")
    return runpy.run_path(str(Path(package.origin).with_name("version.py")))


@cache
def _newest_chip() -> float:
    """The highest compute capability, or 0 if NVIDIA's tool does not tell."""
    command = ["nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader"]
    try:
        answer = subprocess.run(command, capture_output=True, check=True, timeout=10)
        return max(map(float, answer.stdout.split()))
    except (OSError, ValueError, subprocess.SubprocessError):
        return 0
