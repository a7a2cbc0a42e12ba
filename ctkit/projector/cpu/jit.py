"""Compiling kernels once, wherever ctkit is installed."""

import contextlib
import gc
import os
import pickle
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from ctkit import clocks

_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"contract", "nsz"},
    "no_cfunc_wrapper": True,  # no kernel is passed as a value
}
_NEWEST_TRIED = (0, 68)  # `_load_directly` uses numba's private parts, so later ones go without


def kernel(function: Callable[..., Any], **options: Any) -> Any:
    """A function on numbers and arrays, compiled on first use and kept on disk."""
    compiled = _cached(function, _OPTIONS | options)
    if numba.version_info.short <= _NEWEST_TRIED and hasattr(compiled, "_cache"):
        _load_directly(compiled._cache)
    if not numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
        compiled.compile = _start_up()(compiled.compile)
    return compiled


def bare_kernel(function: Callable[..., Any]) -> Any:
    """One that allocates no array. It counts no references, and so compiles and starts sooner."""
    return kernel(function, _nrt=False)


@contextlib.contextmanager
def _start_up() -> Iterator[None]:
    """Compiling is no solver's doing. A sixth of it would go to searching for garbage."""
    with clocks.stopped():  # in which threads take turns, so none sees another's `gc.disable`
        collects = gc.isenabled()
        gc.disable()
        try:
            yield
        finally:
            if collects:
                gc.enable()


def _load_directly(cache: Any) -> None:
    """Before reading its cache, numba loads its whole compiler, which takes about 0.2 s.

    Finished code needs only the memory manager. On a miss, compiling loads the rest by itself.
    numba has no public way to do this, nor to compile again where a cached file is damaged.
    """
    from numba.core.runtime import rtsys

    def load_overload(signature: Any, context: Any) -> Any:
        rtsys.initialize(context)
        try:
            return cache._load_overload(signature, context)
        except (OSError, EOFError, ValueError, pickle.UnpicklingError):
            cache.flush()  # empties the index, which numba reads again when it saves
            return None

    if hasattr(cache, "_load_overload"):  # there is none where nothing can be cached
        cache.load_overload = load_overload


def _cached(function: Callable[..., Any], options: dict[str, Any]) -> Any:
    """numba caches beside the source, or else in the user's cache folder.

    Where both are read-only, as in many containers, a private temporary folder serves.
    """
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:
        pass
    configured = numba.config.CACHE_DIR  # type: ignore[attr-defined]
    try:
        numba.config.CACHE_DIR = _private_folder()  # type: ignore[attr-defined]
        return numba.njit(cache=True, **options)(function)
    except (RuntimeError, OSError, AttributeError):
        return numba.njit(**options)(function)
    finally:
        numba.config.CACHE_DIR = configured  # type: ignore[attr-defined]


def checked(*images: NDArray) -> list[NDArray]:
    """Images of one shape, for a kernel: kernels do not check their bounds."""
    if len({image.shape for image in images}) > 1:
        raise ValueError("the images and the mask must have one shape")
    return [np.ascontiguousarray(image) for image in images]


def inlined(function: Callable[..., Any]) -> Any:
    return numba.njit(inline="always", **_OPTIONS)(function)


def helper(function: Callable[..., Any], **options: Any) -> Any:
    """Compiled once and inlined by LLVM, where numba compiles an `inlined` one at each use."""
    own: dict[str, Any] = {"no_cpython_wrapper": True, "_nrt": False, "forceinline": True}
    return numba.njit(**_OPTIONS | own | options)(function)


def finite_math(function: Callable[..., Any]) -> Any:
    """For geometry, never for data: min and max vectorise well only where NaN is ruled out."""
    return helper(function, fastmath={"contract", "nsz", "nnan", "ninf"}, forceinline=False)


def _private_folder() -> str:
    folder = Path(tempfile.gettempdir()) / f"ctkit-kernels-{os.getuid()}"
    folder.mkdir(mode=0o700, exist_ok=True)
    status = folder.lstat()
    if status.st_uid != os.getuid() or status.st_mode & 0o022:
        raise PermissionError(folder)  # cached kernels are code: never load another user's
    return str(folder)
