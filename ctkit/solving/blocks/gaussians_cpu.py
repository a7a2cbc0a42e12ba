"""The line integrals of Gaussians and their gradient as CPU kernels, in float32.

The formula is in gaussians.py. For each view, a loop of vector instructions finds the footprints
of a chunk of Gaussians. The ratio of a footprint's neighbouring values shrinks by a constant
factor, so a second loop walks along it with products alone.

A `cloud` has the rows x, y, the covariance's xx, xy and yy, and the mass. A `frame` has a
`DetectorMap`'s numbers and the blur's square. Detector rows are padded by 2 half + 1 on each side.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ctkit.projector.cpu.jit import inlined, kernel
from ctkit.projector.cpu.vector_math import LOG2_E, two_to_the_minus
from ctkit.threads import share, spans

_CHUNK = 256  # Gaussians whose footprints stay in the first cache
_CHUNKS_IN_A_JOB = 16
_ZERO, _HALF, _ONE, _TWO = map(np.float32, (0, 0.5, 1, 2))
# A chunk is a flat array of six rows, because only then can the compiler see that none overlap.
_X, _Y, _XX, _XY, _YY, _MASS = range(0, 6 * _CHUNK, _CHUNK)
_MIDDLE, _OFFSET, _PEAK, _UP, _DOWN, _SHARPNESS = range(0, 6 * _CHUNK, _CHUNK)
_SUM, _FIRST_MOMENT, _SECOND_MOMENT = range(0, 3 * _CHUNK, _CHUNK)


@inlined
def _seen(chunk: NDArray, i: int, cos: Any, sin: Any, frame: tuple) -> tuple:
    """The place (a, L), its inverse squared distance, the ray's normal, and 1 / s²."""
    across, along, _, _, _, blur_squared = frame
    x, y = chunk[_X + i], chunk[_Y + i]
    sideways = x * cos + y * sin
    aside, L = along * sideways, _ONE + along * (y * cos - x * sin)
    nearness = _ONE / (aside * aside + L * L)
    c, s = (L * cos + aside * sin) * np.sqrt(nearness), (L * sin - aside * cos) * np.sqrt(nearness)
    variance = c * (chunk[_XX + i] * c + _TWO * chunk[_XY + i] * s) + chunk[_YY + i] * s * s
    return across * sideways, L, nearness, c, s, _ONE / (variance + blur_squared)


@kernel
def _find_footprints(
    chunk: NDArray, cos: float, sin: float, frame: tuple, half: int, length: int, found: NDArray
) -> None:
    """For a mass of 1, each is peak · exp(−½ sharpness · (t² − offset²)), t bins off centre."""
    across, _, centre, scale, arc, _ = frame
    if arc:
        for i in range(_CHUNK):
            a, L, _, _, _, _ = _seen(chunk, i, cos, sin, frame)
            found[_MIDDLE + i] = np.arctan2(a, L)
    padding, end = np.float32(2 * half + 1), np.float32(length - half - 1)
    start, pitch = np.float32(half), _ONE / (across * scale)
    for i in range(_CHUNK):
        a, L, nearness, _, _, precision = _seen(chunk, i, cos, sin, frame)
        angle = found[_MIDDLE + i]
        place = centre + scale * (angle if arc else a / L)
        stretch = _ONE / nearness if arc else L * L * L * L * nearness
        sharpness = precision * pitch * pitch * stretch
        nearest = np.floor(place + _HALF)
        middle, offset, slope = nearest + padding, nearest - place, sharpness * LOG2_E
        found[_MIDDLE + i] = middle if (middle > start) & (middle < end) else start  # also for NaN
        found[_OFFSET + i], found[_SHARPNESS + i] = offset, sharpness
        found[_PEAK + i] = np.sqrt(precision) * two_to_the_minus(_HALF * slope * offset * offset)
        found[_UP + i] = two_to_the_minus(slope * (_HALF + offset))
        found[_DOWN + i] = two_to_the_minus(slope * (_HALF - offset))


@inlined
def _walk_from(found: NDArray, i: int) -> tuple:
    """In float64, where a narrow Gaussian's tails are not slow denormal numbers."""
    up, down = np.float64(found[_UP + i]), np.float64(found[_DOWN + i])
    return np.uint64(int(found[_MIDDLE + i])), np.float64(found[_PEAK + i]), up, down


@kernel
def _forward(
    chunks: NDArray, cos: float, sin: float, frame: tuple, half: int, row: NDArray
) -> None:
    found = np.zeros(6 * _CHUNK, np.float32)
    for index in range(len(chunks)):  # numba forgets that rows are contiguous if it iterates them
        chunk = chunks[index]
        _find_footprints(chunk, cos, sin, frame, half, len(row), found)
        for i in range(_CHUNK):
            middle, peak, up, down = _walk_from(found, i)
            above = below = peak * chunk[_MASS + i]
            shrink = up * down
            row[middle] += above
            for step in range(np.uint64(1), np.uint64(half + 1)):
                above, below, up, down = above * up, below * down, up * shrink, down * shrink
                row[middle + step] += above
                row[middle - step] += below


@inlined
def _find_moments(found: NDArray, half: int, row: NDArray, moments: NDArray) -> None:
    """Of each footprint times the gradient `row`, about its middle bin."""
    for i in range(_CHUNK):
        middle, peak, up, down = _walk_from(found, i)
        above = below = peak
        shrink, total, first, second, t = up * down, above * row[middle], 0.0, 0.0, 0.0
        for step in range(np.uint64(1), np.uint64(half + 1)):
            above, below, up, down, t = above * up, below * down, up * shrink, down * shrink, t + 1
            right, left = (above * row[middle + step], below * row[middle - step])
            total += right + left
            first += t * (right - left)
            second += t * t * (right + left)
        moments[_SUM + i], moments[_FIRST_MOMENT + i] = total, first
        moments[_SECOND_MOMENT + i] = second


@kernel
def _backward(
    chunks: NDArray, cosines: NDArray, sines: NDArray, frame: tuple, half: int, rows: NDArray,
    gradients: NDArray,
) -> None:  # fmt: skip
    across, along, _, scale, arc, _ = frame
    fan = along / across  # 1, or 0 for parallel rays
    found, moments = np.zeros(6 * _CHUNK, np.float32), np.zeros(3 * _CHUNK, np.float32)
    for view in range(len(rows)):
        cos, sin, row = cosines[view], sines[view], rows[view]
        for index in range(len(chunks)):
            chunk, by = chunks[index], gradients[index]
            _find_footprints(chunk, cos, sin, frame, half, len(row), found)
            _find_moments(found, half, row, moments)
            for i in range(_CHUNK):
                a, L, nearness, c, s, precision = _seen(chunk, i, cos, sin, frame)
                mass, offset, total = chunk[_MASS + i], found[_OFFSET + i], moments[_SUM + i]
                first = moments[_FIRST_MOMENT + i] + offset * total
                second = moments[_SECOND_MOMENT + i] + offset * (first + moments[_FIRST_MOMENT + i])
                by_place = mass * found[_SHARPNESS + i] * first * scale
                by_log_pitch = -mass * found[_SHARPNESS + i] * second
                by_variance = -_HALF * precision * (mass * total + by_log_pitch)
                # The ray's normal turns as the Gaussian moves through the fan.
                turn = (chunk[_XX + i] - chunk[_YY + i]) * c * s - chunk[_XY + i] * (c * c - s * s)
                by_angle = fan * _TWO * turn * by_variance + (by_place if arc else _ZERO)
                by_log_distance = fan * (by_log_pitch if arc else -by_log_pitch)
                flat = _ZERO if arc else _ONE / L
                by_a = nearness * (by_angle * L + by_log_distance * a) + flat * by_place
                by_L = nearness * (by_log_distance * L - by_angle * a)
                by_L += flat * (_TWO * by_log_pitch - flat * a * by_place)
                by[_X + i] += across * by_a * cos - along * by_L * sin
                by[_Y + i] += across * by_a * sin + along * by_L * cos
                by[_XX + i] += by_variance * c * c
                by[_XY + i] += by_variance * _TWO * c * s
                by[_YY + i] += by_variance * s * s
                by[_MASS + i] += total


def _in_chunks(cloud: NDArray) -> NDArray:
    """The last is filled up with Gaussians that have no mass."""
    filled = np.pad(cloud, ((0, 0), (0, -cloud.shape[1] % _CHUNK)), "edge")
    filled[-1, cloud.shape[1] :] = 0
    return np.ascontiguousarray(np.hstack(list(filled.reshape(6, -1, _CHUNK))))


def forward(
    cloud: NDArray, angles: NDArray, frame: tuple, half: int, length: int, threads: int
) -> NDArray:
    chunks, rows = _in_chunks(cloud), np.zeros((len(angles), length))
    views = zip(np.cos(angles), np.sin(angles), rows, strict=True)
    share(lambda view: _forward(chunks, view[0], view[1], frame, half, view[2]), views, threads)
    return rows.astype(np.float32)


def backward(
    cloud: NDArray, angles: NDArray, frame: tuple, half: int, gradient: NDArray, threads: int
) -> NDArray:
    chunks = _in_chunks(cloud)
    given = np.cos(angles), np.sin(angles), frame, half, np.ascontiguousarray(gradient, np.float64)
    found = np.zeros_like(chunks)
    jobs = [slice(*span) for span in spans(len(chunks), len(chunks) // _CHUNKS_IN_A_JOB)]
    share(lambda job: _backward(chunks[job], *given, found[job]), jobs, threads)
    return found.reshape(-1, 6, _CHUNK).swapaxes(0, 1).reshape(6, -1)[:, : cloud.shape[1]]


def load_kernels() -> None:
    given = np.ones((6, 1), np.float32), np.zeros(1, np.float32), (_ONE,) * 6, 1
    backward(*given, forward(*given, 8, 1), 1)
