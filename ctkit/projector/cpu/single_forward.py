"""The forward projection of one image, with neighbouring rays in the lanes.

In any row, the rays of a group lie within one vector's width. So two plain loads and two
permutations fetch all their pixels. Where rays are more than a pixel apart, fewer join a group.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ctkit.projector.cpu.jit import bare_kernel, inlined
from ctkit.projector.cpu.rays import ONE
from ctkit.projector.cpu.simd import (
    add,
    bit_and,
    larger,
    load,
    load_from,
    local,
    multiply,
    multiply_add,
    permute,
    shift_right,
    smaller,
    splat,
    store,
    subtract,
    to_float32,
)

MARGIN = 32  # zeros on each side of a row, since a group may be partly outside
BAND = 176  # rows that all rays cross before any goes on to the next ones
_SLACK = ONE >> 12  # far more than the rounding of short positions adds up to in a band


@inlined
def _fraction_bits(lanes: tuple) -> int:
    """A lane holds a position, modulo the number of lanes, in 32 bits. Floats are too coarse."""
    return 29 if len(lanes) == 8 else 28


@inlined
def _short(position: int, lanes: tuple) -> int:
    return ((position >> 31 - _fraction_bits(lanes)) + 1) >> 1


@inlined
def _share_a_window(left: Any, right: Any, top: int, bottom: int, width: int) -> bool:
    apart, spreading = right.start - left.start, right.slope - left.slope
    above, below = apart + spreading * top, apart + spreading * (bottom - 1)
    return smaller(above, below) >= 0 and larger(above, below) <= (width - 1) * ONE - 2 * _SLACK


@inlined
def _sum_rows(image: NDArray, lanes: tuple, left: Any, low: int, high: int, group: NDArray) -> Any:
    """`group` has the rays' positions in row 0 and their slopes, and `left` is its first ray."""
    bits, slopes = _fraction_bits(lanes), load(group, 1, lanes)
    positions = add(load(group, 0, lanes), multiply(slopes, splat(low, group, lanes)))
    edge, slope = _short(left.start + left.slope * low - _SLACK, lanes), _short(left.slope, lanes)
    edges, edge_slopes = splat(edge, group, lanes), splat(slope, group, lanes)
    whole, fraction = splat(-1 << bits, group, lanes), splat((1 << bits) - 1, group, lanes)
    near_sum = far_sum = splat(0, image, lanes)
    row = low * image.shape[1] + MARGIN - 1
    for _ in range(high - low):
        window = row + (edge >> bits)
        lane = shift_right(subtract(positions, bit_and(edges, whole)), splat(bits, group, lanes))
        far = to_float32(bit_and(positions, fraction))
        near = subtract(splat(1 << bits, image, lanes), far)
        near_sum = multiply_add(near, permute(load_from(image, window, lanes), lane), near_sum)
        far_sum = multiply_add(far, permute(load_from(image, window + 1, lanes), lane), far_sum)
        positions, edges = add(positions, slopes), add(edges, edge_slopes)
        edge, row = edge + slope, row + image.shape[1]
    return multiply(add(near_sum, far_sum), splat(ONE >> bits, image, lanes))


@bare_kernel
def project(image: NDArray, sinogram: NDArray, lanes: tuple, rays: NDArray, runs: NDArray) -> None:
    """Add the runs' projections to the flattened `sinogram`. For flat rays, transpose the image."""
    size, width = len(image), len(lanes)
    group, sums = local(32, np.int32), local(16, np.float32)
    for top in range(0, size, BAND):
        bottom = smaller(top + BAND, size)
        middle = (top + bottom) // 2  # from here, the rounding of short slopes adds up least
        for run in range(len(runs)):
            index, end, direction = runs[run, 0], runs[run, 1], runs[run, 2]
            count = width
            while index != end:
                left = rays[np.uint64(index)]
                count = smaller(smaller(count + 1, width), (end - index) * direction)
                while not _share_a_window(
                    left, rays[np.uint64(index + (count - 1) * direction)], top, bottom, width
                ):
                    count -= 1
                low, high = bottom, top
                for lane in range(count):
                    ray = rays[np.uint64(index + lane * direction)]
                    slope = _short(ray.slope, lanes)
                    group[lane] = _short(ray.start + ray.slope * middle, lanes) - slope * middle
                    group[width + lane] = slope
                    first, last = larger(ray.low, top), smaller(ray.high, bottom)
                    if first < last:
                        low, high = smaller(low, first), larger(high, last)
                if low < high:
                    store(sums, 0, _sum_rows(image, lanes, left, low, high, group))
                    for lane in range(count):
                        at = np.uint64(index + lane * direction)
                        sinogram[at] += rays[at].step * sums[lane]
                index += count * direction
