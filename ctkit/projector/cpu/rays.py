"""The ray-driven kernel: the forward projection, and its exact transpose."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ctkit.geometry import Geometry
from ctkit.projector.cpu.jit import bare_kernel, inlined
from ctkit.projector.cpu.simd import (
    add,
    larger,
    load,
    local,
    multiply,
    multiply_add,
    smaller,
    splat,
    store,
    subtract,
)
from ctkit.projector.joseph import lines

ONE = 1 << 32  # positions are 32.32 fixed point: stepping is exact, and the fraction is the weight
BAND = 32  # rows that a bundle of rays crosses before it goes on to the next ones
TILE = 16  # columns of a band that stay in cache while every view of the bundle passes
BUNDLE = 32  # views that share one sweep through the image

RAY = np.dtype([("start", "i8"), ("slope", "i8"), ("step", "f4"), ("low", "i2"), ("high", "i2")])


class RayTable(NamedTuple):
    """All rays, and the runs (first, end, ±1) of neighbouring rays that are steep, and flat."""

    rays: NDArray
    runs: tuple[NDArray, NDArray]


def ray_table(geometry: Geometry) -> RayTable:
    size, bins = geometry.image_size, geometry.bins
    steep, start, slope, step_mm, rising = lines(geometry)
    rays = np.zeros(steep.size, RAY)
    rays["start"] = np.round((start.ravel() + 1) * ONE)  # the packed image has a border of zeros
    rays["slope"] = np.round(slope.ravel() * ONE)
    rays["step"] = step_mm.ravel() / ONE
    _clip(rays, size)

    begins = np.ones(steep.shape, bool)
    begins[:, 1:] = (steep[:, 1:] != steep[:, :-1]) | (rising[:, 1:] != rising[:, :-1])
    runs: tuple[list, list] = [], []
    for first, end in pairwise([*np.flatnonzero(begins).tolist(), steep.size]):
        run = (first, end, 1) if rising[divmod(first, bins)] else (end - 1, first - 1, -1)
        runs[0 if steep[divmod(first, bins)] else 1].append(run)
    steep_runs, flat_runs = (np.array(some, dtype=np.int64).reshape(-1, 3) for some in runs)
    return RayTable(rays, (steep_runs, flat_runs))


@bare_kernel
def _clip(rays: NDArray, size: int) -> None:
    """Find the rows in which 0 <= position < size + 1, in the integers that `trace` steps by."""
    limit = (size + 1) * ONE - 1
    for ray in rays:
        start, slope = (ray.start, ray.slope) if ray.slope >= 0 else (limit - ray.start, -ray.slope)
        if slope > 0:
            ray.low = smaller(larger(-(start // slope), 0), size)
            ray.high = smaller(larger((limit - start) // slope + 1, 0), size)
        elif 0 <= start <= limit:
            ray.high = size


@inlined
def _weights(position: int, image: NDArray, lanes: tuple) -> tuple:
    far = splat(position & (ONE - 1), image, lanes)
    return subtract(splat(ONE, image, lanes), far), far


@inlined
def _sample(
    image: NDArray, lanes: tuple, position: int, row: int, across: int, sums: tuple
) -> tuple:
    at = row + (position >> 32) * across
    near, far = _weights(position, image, lanes)
    return (
        multiply_add(near, load(image, at, lanes), sums[0]),
        multiply_add(far, load(image, at + across, lanes), sums[1]),
    )


@inlined
def _gather(image: NDArray, lanes: tuple, walk: tuple) -> Any:
    """Even and odd rows have their own sums, so that no addition waits for the one before."""
    position, slope, row, along, across, rows = walk
    zero = splat(0, image, lanes)
    even = odd = zero, zero
    for _ in range(rows >> 1):
        even = _sample(image, lanes, position, row, across, even)
        odd = _sample(image, lanes, position + slope, row + along, across, odd)
        position, row = position + 2 * slope, row + 2 * along
    if rows & 1:
        even = _sample(image, lanes, position, row, across, even)
    return add(add(even[0], even[1]), add(odd[0], odd[1]))


@inlined
def _spread(image: NDArray, lanes: tuple, walk: tuple, value: Any) -> None:
    position, slope, row, along, across, rows = walk
    for _ in range(rows):
        at = row + (position >> 32) * across
        near, far = _weights(position, image, lanes)
        a, b = load(image, at, lanes), load(image, at + across, lanes)
        store(image, at, multiply_add(near, value, a))
        store(image, at + across, multiply_add(far, value, b))
        position, row = position + slope, row + along


@bare_kernel
def trace(
    image: NDArray,
    sinogram: NDArray,
    lanes: tuple,
    rays: NDArray,
    runs: NDArray,
    along: int,
    across: int,
    tops: NDArray,
    size: int,
    transposed: bool,
) -> None:
    """Add the runs' projections to `sinogram`; or, transposed, add their spread to `image`.

    Only the bands that begin at `tops` are crossed. `along` and `across` are the image's strides
    in vectors, so that for flat rays a "row" is a column.
    """
    cursor = local(BUNDLE, np.int64)
    for bundle in range(0, len(runs), BUNDLE):
        count = smaller(BUNDLE, len(runs) - bundle)
        for top in tops:
            for run in range(count):
                cursor[run] = runs[bundle + run, 0]
            for edge in range(TILE, size + TILE, TILE):
                limit = edge * ONE if edge < size else 1 << 62
                for run in range(count):
                    index, end = cursor[run], runs[bundle + run, 1]
                    direction = runs[bundle + run, 2]
                    while index != end:
                        ray = rays[np.uint64(index)]
                        slope = ray.slope
                        if ray.start + slope * (top + BAND // 2) >= limit:
                            break
                        first, last = larger(ray.low, top), smaller(ray.high, top + BAND)
                        if first < last:
                            position, row = ray.start + slope * first, (first + 1) * along
                            walk = position, slope, row, along, across, last - first
                            step = splat(ray.step, image, lanes)
                            total = load(sinogram, index, lanes)
                            if transposed:
                                _spread(image, lanes, walk, multiply(step, total))
                            else:
                                gathered = _gather(image, lanes, walk)
                                store(sinogram, index, multiply_add(step, gathered, total))
                        index += direction
                    cursor[run] = index
