"""Scratch memory for the kernels, and dividing their work among threads."""

import math
import threading

import numpy as np
from numpy.typing import DTypeLike, NDArray

_CACHE_LINE = 64
_STEPS_FOR_A_THREAD = 150_000  # below this, waking a thread costs more than it saves
_scratch = threading.local()


def scratch(name: str, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray:
    """Aligned memory that is kept between calls: fresh pages would cost as much as packing."""
    length = math.prod(shape) * np.dtype(dtype).itemsize
    if len(getattr(_scratch, name, b"")) < length:
        raw = np.empty(length + _CACHE_LINE, np.uint8)
        setattr(_scratch, name, raw[-raw.ctypes.data % _CACHE_LINE :][:length])
    return getattr(_scratch, name)[:length].view(dtype).reshape(shape)


def deal(tops: NDArray, hands: int) -> list[NDArray]:
    """Share out the bands in turn, so that each thread has about the same number of rays."""
    return [tops[hand::hands].copy() for hand in range(min(hands, len(tops)))]


def worth_waking(threads: int, vector_steps: int) -> int:
    return max(1, min(threads, vector_steps // _STEPS_FOR_A_THREAD))
