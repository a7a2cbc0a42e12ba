"""Keeping a child process from the truth, and a solver from keys. See docs/confinement.md.

Linux's Landlock closes every file that no rule opens, so this module lists what stays open.
"""

import contextlib
import ctypes
import json
import os
import re
import site
import subprocess
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlparse

from ctkit.shipped import shipped

ALLOW_PATHS, CLOSE_PATHS, ALLOW_ENV = "CTKIT_ALLOW_PATHS", "CTKIT_CLOSE_PATHS", "CTKIT_ALLOW_ENV"
_CONFINED = "CTKIT_CONFINED"
_LEAST_LANDLOCK = 2  # the first version forbids moving a file between folders, as caches do

VARIABLES = """
    PATH HOME USER LOGNAME LANG LC_* TZ TERM TMPDIR XDG_CACHE_HOME SSL_CERT_* CC CXX
    PYTHON* VIRTUAL_ENV CONDA_PREFIX LD_* DYLD_* HDF5_* MPL*
    CTKIT_CACHE CTKIT_DEBUG CTKIT_HELD_*
    OMP_* GOMP_* KMP_* MKL_* OPENBLAS_* NUMBA_* ONEDNN_*
    TORCH* PYTORCH_* TRITON_* CUPY_* HF_HOME HF_HUB_CACHE HF_HUB_OFFLINE HF_ENDPOINT
    CUDA_* CUBLAS_* CUDNN_* NVIDIA_* NCCL_* GLOO_* HIP_* HSA_* ROCM_* ROCR_* MIOPEN_*
    RANK LOCAL_RANK WORLD_SIZE LOCAL_WORLD_SIZE MASTER_ADDR MASTER_PORT
    SYSTEMROOT USERPROFILE LOCALAPPDATA TEMP TMP
"""
"""The environment variables that a solver gets."""
_SECRET = re.compile(r"KEY|TOKEN|SECRET|PASSW|CREDENTIAL|AUTH", re.IGNORECASE)
_THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")

_SYSTEM = """
    bin sbin lib* etc sys nix/store gnu/store cvmfs snap var/lib/sss
    usr/bin usr/sbin usr/lib* usr/include usr/share usr/local
    opt/cuda* opt/nvidia* opt/rocm* opt/amdgpu* opt/intel*
"""
# A GPU's driver writes to /proc. The kernel keeps other processes' files and memory there closed.
_DEVICES = """
    proc dev/null dev/zero dev/full dev/random dev/urandom dev/tty dev/ptmx dev/pts dev/shm
    dev/nvidia* dev/dri dev/kfd dev/dxg dev/accel dev/infiniband tmp/nvidia-mps
"""
_FOLDERS_OF_PROGRAMS = ("PATH", "LD_LIBRARY_PATH", "CUDA_HOME", "CUDA_PATH", "ROCM_PATH")
_CACHES = ("CTKIT_CACHE", "NUMBA_CACHE_DIR", "HF_HOME", "HF_HUB_CACHE", "TORCH_HOME")
_MOVED_CACHES = (
    *("TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "CUDA_CACHE_PATH", "CUPY_CACHE_DIR"),
    *("MIOPEN_USER_DB_PATH", "MPLCONFIGDIR"),
)
"""By default these lie outside the user's cache folder, where they would be closed."""
_PR_CAPBSET_DROP = 24
_CAPABILITIES_TO_DROP = (21, 38)
"""With CAP_SYS_ADMIN or CAP_PERFMON, root could read its parent's variables in /proc."""
_OWN_KERNELS = ("projector/cpu", "iterative", "solving/blocks")


@dataclass(frozen=True, kw_only=True)
class Confinement:
    """What a child may use besides the system, Python and the caches."""

    work: Path
    """The folder in which it leaves its results."""
    closed: Sequence[Path]
    """Data and outputs. They stay closed in a folder that is open."""
    named: Sequence[Path] = ()
    """What a solver's code or settings ask for. It can be read, unless it is closed."""
    readable: Sequence[Path] = ()
    writable: Sequence[Path] = ()
    """These two are what ctkit hands over, and are open even within what is closed."""
    code: Sequence[Path] = ()
    """Folders of the user's own code. Of one that also holds data, only the modules are open."""

    def remove_links(self) -> None:
        """Once the child has ended. Through a link, the parent would read a closed file for it."""
        for folder, folders, files in os.walk(self.work):
            for path in (Path(folder, name) for name in (*folders, *files)):
                if path.is_symlink():
                    path.unlink()


@cache
def can_confine() -> bool:
    if sys.platform != "linux":
        return False
    import py_landlock

    try:
        return py_landlock.get_abi_version() >= _LEAST_LANDLOCK
    except py_landlock.LandlockError:
        return False


def is_confined() -> bool:
    """Whether this process is."""
    return os.environ.get(_CONFINED) == "yes"


def explained(cause: str) -> str:
    """The cause of a confined child's failure, with the way out if that may be a closed file."""
    if not (can_confine() and "permission denied" in cause.lower()):
        return cause
    return (
        f"{cause.rstrip('.')}. It ran confined, to keep it from the truth. If it needs that file, "
        f"name it in {ALLOW_PATHS}. For new files, name a folder that holds no data."
    )


def is_secret(variable: str) -> bool:
    return _SECRET.search(variable) is not None


def solver_environment() -> dict[str, str]:
    added = re.split(r"[\s,]+", os.environ.get(ALLOW_ENV, ""))

    def is_passed_on(name: str) -> bool:
        if name in added:
            return True
        is_listed = any(fnmatchcase(name, pattern) for pattern in (*VARIABLES.split(), *added))
        return is_listed and not is_secret(name)

    return {name: value for name, value in os.environ.items() if is_passed_on(name)}


def thread_limits(threads: int) -> dict[str, str]:
    return dict.fromkeys(_THREAD_LIMITS, str(threads))


def start_confined(
    command: Sequence[str] | str,
    confinement: Confinement,
    environment: Mapping[str, str],
    scratch: Path,
    **options: Any,
) -> subprocess.Popen:
    """As `Popen`, with `scratch` as its temporary folder. Without Landlock, nothing is closed."""
    if not can_confine():
        return subprocess.Popen(command, env=environment, **options)
    cache_folder = Path(environment.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    moved = {name: str(cache_folder / "ctkit" / name.lower()) for name in _MOVED_CACHES}
    environment = moved | {**environment, "TMPDIR": str(scratch), _CONFINED: "yes"}
    caches = [cache_folder, *_paths_in(environment, *_CACHES, *_MOVED_CACHES)]
    caches += [Path(__file__).parent / folder / "__pycache__" for folder in _OWN_KERNELS]
    for folder in caches:
        with contextlib.suppress(OSError):  # a rule needs a folder that exists
            folder.mkdir(parents=True, exist_ok=True)
    rules = _rules(confinement, [scratch, *caches])

    def start() -> subprocess.Popen:
        for capability in _CAPABILITIES_TO_DROP:
            ctypes.CDLL(None).prctl(_PR_CAPBSET_DROP, ctypes.c_ulong(capability))
        rules.apply()
        return subprocess.Popen(command, env=environment, **options)

    # Landlock binds only the thread that asks for it, and whatever that thread starts.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(start).result()


def _rules(confinement: Confinement, caches: list[Path]) -> Any:
    from py_landlock import AccessFs, Landlock

    closed = [path.resolve() for path in (*confinement.closed, *_paths_in(os.environ, CLOSE_PATHS))]
    closed = [path for path in closed if not path.is_relative_to("/proc")]  # where pipes resolve to
    module_folders = [*confinement.code, *_folders_of_modules()]
    readable = [*_system(), *confinement.readable]
    readable += [x for x in confinement.named if not any(map(x.resolve().is_relative_to, closed))]
    readable += [module for folder in module_folders for module in _modules_in(folder)]
    readable += [folder for folder in confinement.code if not _held(folder.resolve(), closed)]
    writable = [*_matching(_DEVICES), *caches, confinement.work, *confinement.writable]
    writable += _paths_in(os.environ, ALLOW_PATHS)

    reading = AccessFs.READ_FILE | AccessFs.READ_DIR | AccessFs.EXECUTE
    of_a_file = AccessFs.READ_FILE | AccessFs.EXECUTE | AccessFs.WRITE_FILE
    of_a_file |= AccessFs.TRUNCATE | AccessFs.IOCTL_DEV
    anything = ~(AccessFs.MAKE_BLOCK | AccessFs.MAKE_CHAR)
    rules = Landlock(strict=False).allow_all_network().allow_all_scope()
    for paths, access in ((readable, reading), (writable, anything)):
        for path in _without(paths, closed):
            rules.add_path_rule(path, access=access if path.is_dir() else access & of_a_file)
    # Python lists a folder to import from it.
    return rules.add_path_rule(*filter(os.path.isdir, module_folders), access=AccessFs.READ_DIR)


def _system() -> list[Path]:
    python = [sys.prefix, sys.base_prefix, site.getusersitepackages(), sys.executable]
    installed = [path for path in sys.path if Path(path).name in ("site-packages", "dist-packages")]
    programs = _paths_in(os.environ, *_FOLDERS_OF_PROGRAMS)
    return [
        *_matching(_SYSTEM),
        *map(Path, [*python, *installed, "/etc/resolv.conf"]),  # which is often a link
        *(folder for folder in programs if folder.is_absolute()),
        Path(__file__).parent,
        shipped("solvers"),
    ]


def _folders_of_modules() -> Iterator[Path]:
    """Those outside the installation: on the module path, or of an editable package."""
    for entry in map(Path, sys.path):
        if entry.name not in ("site-packages", "dist-packages"):
            if not entry.resolve().is_relative_to(Path(sys.base_prefix, "lib").resolve()):
                yield entry
            continue
        for record in entry.glob("*.dist-info/direct_url.json"):
            origin = json.loads(record.read_bytes())
            if origin.get("dir_info", {}).get("editable"):
                yield Path(unquote(urlparse(origin["url"]).path))


def _modules_in(folder: Path) -> Iterator[Path]:
    """A package counts whole. Of a folder of scripts, only the scripts count."""
    if folder.suffix in (".zip", ".egg"):
        yield folder
    for path in _children(folder):
        inside = [child.name for child in _children(path)]
        if path.suffix in (".py", ".so", ".dist-info", ".egg-info") or "__init__.py" in inside:
            yield path
        elif not path.is_symlink() and any(name.endswith(".py") for name in inside):
            yield from _modules_in(path)


def _without(paths: Iterable[Path], closed: list[Path]) -> Iterator[Path]:
    """Those that exist. A rule opens all of a folder, so one that holds data is taken apart."""
    for path in filter(os.path.exists, dict.fromkeys(path.resolve() for path in paths)):
        if not (path.is_dir() and _held(path, closed)):
            yield path
            continue
        if path in closed:
            continue
        for child in _children(path):
            is_data = child.suffix == ".h5" or _held(child, closed)
            if not is_data and not child.is_symlink():
                yield child


def _held(folder: Path, closed: list[Path]) -> bool:
    return any(path.parts[: len(folder.parts)] == folder.parts for path in closed)


def _children(folder: Path) -> list[Path]:
    try:
        return list(folder.iterdir())
    except OSError:  # it is no folder, or another user's
        return []


def _matching(patterns: str) -> list[Path]:
    return [path for pattern in patterns.split() for path in Path("/").glob(pattern)]


def _paths_in(environment: Mapping[str, str], *names: str) -> list[Path]:
    texts = [text for name in names for text in environment.get(name, "").split(os.pathsep)]
    return [Path(text).expanduser() for text in texts if text]
