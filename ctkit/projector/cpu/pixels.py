"""The pixel-driven kernel: FBP's weighted back-projection, and its exact transpose."""

import numpy as np
from numpy.typing import NDArray

from ctkit.projector.cpu.jit import bare_kernel, finite_math, inlined
from ctkit.projector.cpu.simd import load, local, multiply_add, smaller, splat, store

HEIGHT, WIDTH = 8, 16  # a block of pixels that stays in the first-level cache while views pass
GROUP = 4  # views that are summed in registers before a pixel is stored
BUNDLE = 32  # views that share one sweep through the image
_BLOCK = HEIGHT * WIDTH
_TAPS = GROUP * _BLOCK


@inlined
def _atan2(across: float, along: float, terms: tuple) -> float:
    """For `along` > 0. The C library's version would keep the loop around it from vectorising."""
    half = across / (along + np.sqrt(across * across + along * along))
    series = 0.0
    for term in terms:
        series = series * (half * half) + term
    return 2 * half * series


@inlined
def _seen_from_source(
    x: float, y: float, cos: float, sin: float, across: float, along: float
) -> tuple:
    return across * cos * x + across * sin * y, 1 + along * cos * y - along * sin * x


@inlined
def _taps(position: float, weight: float, width: int) -> tuple:
    """Beyond the detector, all the weight goes to the border's zero."""
    position = position if position > 0.0 else 0.0
    position = position if position < width - 1.0 else width - 1.0
    below = np.floor(position if position < width - 2.0 else width - 2.0)
    far = weight * (position - below)
    return np.int32(below), weight - far, far


@finite_math
def _land(
    x: NDArray,
    y: NDArray,
    cos: float,
    sin: float,
    detector_map: tuple,
    arc: tuple | None,
    width: int,
    first: int,
    taps: tuple,
) -> None:
    """For each pixel: the bin below it, counted on from `first`, and the two bins' weights."""
    across, along, centre, scale, _ = detector_map
    bin_at, near, far = taps
    if arc is not None:  # decided by the type, so only one of the loops is compiled
        for i in range(_BLOCK):
            a, depth = _seen_from_source(x[i], y[i], cos, sin, across, along)
            position = centre + 1 + scale * _atan2(a, depth, arc)
            at = np.uint64(first + i)
            bin_at[at], near[at], far[at] = _taps(position, 1 / (a * a + depth * depth), width)
    else:
        for i in range(_BLOCK):
            a, depth = _seen_from_source(x[i], y[i], cos, sin, across, along)
            inverse = 1 / depth
            at = np.uint64(first + i)
            bin_at[at], near[at], far[at] = _taps(
                centre + 1 + scale * a * inverse, inverse * inverse, width
            )


@inlined
def _gather(
    image: NDArray, rows: NDArray, lanes: tuple, pixel: NDArray, count: int, views: int, taps: tuple
) -> None:
    bin_at, near, far = taps
    for i in range(count):
        value = load(image, pixel[i], lanes)
        for view in range(GROUP):  # a constant, so that the loop unrolls
            if view == views:
                break
            tap = np.uint64(view * _BLOCK + i)
            at = view * rows.shape[1] + bin_at[tap]
            value = multiply_add(splat(near[tap], image, lanes), load(rows, at, lanes), value)
            value = multiply_add(splat(far[tap], image, lanes), load(rows, at + 1, lanes), value)
        store(image, pixel[i], value)


@inlined
def _spread(
    image: NDArray, rows: NDArray, lanes: tuple, pixel: NDArray, count: int, views: int, taps: tuple
) -> None:
    bin_at, near, far = taps
    for i in range(count):
        value = load(image, pixel[i], lanes)
        for view in range(views):
            tap = np.uint64(view * _BLOCK + i)
            at = view * rows.shape[1] + bin_at[tap]
            below, above = load(rows, at, lanes), load(rows, at + 1, lanes)
            store(rows, at, multiply_add(splat(near[tap], image, lanes), value, below))
            store(rows, at + 1, multiply_add(splat(far[tap], image, lanes), value, above))


@bare_kernel
def smear(
    image: NDArray,
    sinogram: NDArray,
    lanes: tuple,
    cosines: NDArray,
    sines: NDArray,
    detector_map: tuple,
    arc: tuple | None,
    size: int,
    tops: NDArray,
    transposed: bool,
) -> None:
    """Add the views to the blocks of `image` that begin in the rows `tops`; or the transpose.

    Both arrays are (row, column, lane), with a border of one zero. `arc` is ATAN_SERIES for an
    arc detector, and else None.
    """
    pitch, width, middle = image.shape[1], sinogram.shape[1], (size - 1) / 2
    x, y, pixel = local(_BLOCK, np.float64), local(_BLOCK, np.float64), local(_BLOCK, np.int64)
    taps = local(_TAPS, np.int32), local(_TAPS, image.dtype), local(_TAPS, image.dtype)
    for i in range(_BLOCK):
        x[i] = y[i] = 0
    for bundle in range(0, len(cosines), BUNDLE):
        end = smaller(bundle + BUNDLE, len(cosines))
        for top in tops:
            for left in range(0, size, WIDTH):
                count = 0
                for row in range(top, smaller(top + HEIGHT, size)):
                    for column in range(left, smaller(left + WIDTH, size)):
                        x[count], y[count] = column - middle, middle - row
                        pixel[count] = (row + 1) * pitch + column + 1
                        count += 1
                for first in range(bundle, end, GROUP):
                    views = smaller(GROUP, end - first)
                    for view in range(views):
                        cos, sin = cosines[first + view], sines[first + view]
                        _land(
                            x, y, cos, sin, detector_map, arc, width, np.uint32(view * _BLOCK), taps
                        )
                    rows = sinogram[first:]
                    if transposed:
                        _spread(image, rows, lanes, pixel, count, views, taps)
                    else:
                        _gather(image, rows, lanes, pixel, count, views, taps)
