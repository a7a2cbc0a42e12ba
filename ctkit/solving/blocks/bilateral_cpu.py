"""The bilateral filter's two passes as CPU kernels, in float32.

They work on padded images laid end to end, so that a neighbour is a fixed shift and the innermost
loops are long, write one place each, and compile to vector instructions. The sums are
explained in bilateral.py.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ctkit.projector.cpu.jit import kernel
from ctkit.projector.cpu.vector_math import LOG2_E, add_in_any_order, two_to_the_minus
from ctkit.threads import share, spans

_CHUNK = 1024  # pixels whose sums stay in the first cache through a whole window
_CHUNKS_IN_A_JOB = 16
_ZERO, _TWO = np.float32(0), np.float32(2)


@kernel
def _forward(
    values: NDArray, shifts: NDArray, spatial: NDArray, sharpness: float, margin: int,
    first: int, last: int, change: NDArray, total: NDArray,
) -> None:  # fmt: skip
    slope = np.float32(sharpness) * LOG2_E
    for chunk in range(first, last):
        low = margin + chunk * _CHUNK
        high = min(low + _CHUNK, len(values) - margin)
        own, moved, weight_sum = values[low:high], change[low:high], total[low:high]
        for tap, shift in enumerate(shifts):
            if shift == 0:
                continue
            other, base = values[low + shift : high + shift], spatial[tap] * LOG2_E
            for i in range(len(own)):
                d = other[i] - own[i]
                weight = two_to_the_minus(base + slope * d * d)
                moved[i] += weight * d
                weight_sum[i] += weight
        for i in range(len(own)):
            moved[i] /= weight_sum[i]


@kernel
def _backward(
    values: NDArray, shifts: NDArray, spatial: NDArray, sharpness: float, margin: int,
    first: int, last: int, change: NDArray, pull: NDArray, by_value: NDArray, by_exponent: NDArray,
) -> None:  # fmt: skip
    slope, twice = np.float32(sharpness) * LOG2_E, np.float32(sharpness) * _TWO
    for chunk in range(first, last):
        low = margin + chunk * _CHUNK
        high = min(low + _CHUNK, len(values) - margin)
        own, own_change, own_pull = values[low:high], change[low:high], pull[low:high]
        result = by_value[low:high]
        for tap, shift in enumerate(shifts):
            if shift == 0:
                continue
            there = slice(low + shift, high + shift)
            other, other_change, other_pull = values[there], change[there], pull[there]
            base, by_spatial, by_sharpness = spatial[tap] * LOG2_E, _ZERO, _ZERO
            for i in range(len(own)):
                d = other[i] - own[i]
                weight = two_to_the_minus(base + slope * d * d)
                mine = weight * own_pull[i] * (own_change[i] - d)
                theirs = weight * other_pull[i]
                result[i] += theirs - twice * d * (mine + theirs * (other_change[i] + d))
                by_spatial = add_in_any_order(by_spatial, mine)
                by_sharpness = add_in_any_order(by_sharpness, mine * d * d)
            by_exponent[chunk, tap] = by_spatial
            by_exponent[chunk, -1] += by_sharpness


def _run(sweep: Any, given: tuple, arrays: tuple, chunks: int, threads: int) -> None:
    jobs = spans(chunks, chunks // _CHUNKS_IN_A_JOB)
    share(lambda job: sweep(*given, *job, *arrays), jobs, threads)


def _prepared(values: NDArray, row: int, spatial: NDArray, sharpness: float) -> tuple[tuple, int]:
    steps = np.arange(len(spatial)) - len(spatial) // 2
    shifts = (steps[:, None] * row + steps).ravel()
    chunks = math.ceil((len(values) - 2 * shifts[-1]) / _CHUNK)
    return (values, shifts, spatial.ravel(), sharpness, shifts[-1]), chunks


def forward(
    values: NDArray, row: int, spatial: NDArray, sharpness: float, threads: int
) -> tuple[NDArray, NDArray]:
    given, chunks = _prepared(values, row, spatial, sharpness)
    change, total = np.zeros_like(values), np.ones_like(values)
    _run(_forward, given, (change, total), chunks, threads)
    return change, total


def backward(
    values: NDArray, row: int, spatial: NDArray, sharpness: float, change: NDArray, pull: NDArray,
    threads: int,
) -> tuple[NDArray, NDArray]:  # fmt: skip
    given, chunks = _prepared(values, row, spatial, sharpness)
    # Each chunk has its own partial sums, so the result does not depend on the threads.
    by_value, by_exponent = pull.copy(), np.zeros((chunks, spatial.size + 1))
    _run(_backward, given, (change, pull, by_value, by_exponent), chunks, threads)
    return by_value, by_exponent.sum(axis=0).astype(np.float32)
