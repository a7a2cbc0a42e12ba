"""Both back-projections of one image, with a small block of pixels in the lanes.

A block lands on so few bins that one plain load and one permutation fetch a bin for each pixel.
Where it lands on more bins than a vector has lanes, it takes several such windows in turn.

FBP interpolates between two bins. The adjoint gives a pixel the share max(0, 1 − |offset|) of each
ray, where the offset is along the row for a steep ray, and along the column for a flat one. That is

    offset = depth · (bins between the pixel's place and the ray) / reach,

with the pixel's depth as seen from the source, and a reach that depends only on the ray.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ctkit.geometry import Geometry
from ctkit.projector.cpu.jit import bare_kernel, inlined
from ctkit.projector.cpu.simd import (
    add,
    divide,
    floor,
    load,
    load_from,
    local,
    local_table,
    multiply,
    multiply_add,
    permute,
    smaller,
    splat,
    store,
    subtract,
    subtract_product,
    to_int32,
    where_less,
)
from ctkit.projector.cpu.tiles import POSITION, QUANTITIES, views_of_tile
from ctkit.projector.detector_map import detector_map
from ctkit.projector.joseph import lines

BUNDLE = 64  # views that share one sweep through the image
SIDE, BLOCK_WIDTH = 32, 4  # of a tile, and of its blocks
MOST_RAYS = 4  # on each side of a pixel, in the adjoint
MARGIN = 16 + 2 * MOST_RAYS  # zeros on each side of a view, which hold all that a window reads
_PIXELS, _IN_A_ROW, _HALF = SIDE * SIDE, SIDE // BLOCK_WIDTH, (SIDE - 1) / 2
_MOST_BLOCKS = _PIXELS // 8
_ROUNDING = 1e-6  # a smaller share may be that of a ray which just misses the pixel
_SLACK = 1e-3  # of a bin: far more than the rounding of a pixel's place
_HALF_SPAN, _RAYS = range(2)  # the rows that `_measure` fills
_PLACE, _TURN, _DEPTH, _COSINE = range(4)  # the rows that `_aim` fills


def suits_the_adjoint(geometry: Geometry) -> bool:
    """No pixel may meet too many rays. And float32 would place it too coarsely in a wide bin."""
    across, along, _, scale, arc = detector_map(geometry)
    longest_reach = across * scale / (1 if arc else np.cos(geometry.fan_angles()).min())
    least_depth = 1 - along * geometry.image_size / math.sqrt(2)
    return bool(across * scale >= 0.5 and longest_reach < (MOST_RAYS - _SLACK) * least_depth)


def has_wild_values(sinogram: NDArray, spare: NDArray) -> bool:
    """Whether the rounding of one ray's share in float32 could drown a pixel's other rays."""
    sizes = np.abs(sinogram, out=spare)
    with np.errstate(over="ignore"):
        return not sizes.max() < 1000 * sizes.mean() + np.finfo(np.float32).tiny


def ray_terms(geometry: Geometry) -> tuple[NDArray, NDArray]:
    """For each ray: its length in a row over its reach; and its reach, between margins."""
    across, _, _, scale, arc = detector_map(geometry)
    step_mm = lines(geometry).step_mm
    reach = scale * across * geometry.pixel_mm / step_mm
    if not arc:
        reach /= np.cos(geometry.fan_angles())
    margins = (0, 0), (MARGIN, MARGIN)
    return (step_mm / reach).astype(np.float32), np.pad(reach.astype(np.float32), margins)


@inlined
def _lay_out(centres: NDArray, spare: NDArray, lanes: tuple) -> tuple:
    """Fill in the blocks' centres in a tile. It returns the x and y of the pixels in a block."""
    count, height = len(lanes), len(lanes) // BLOCK_WIDTH
    for block in range(_PIXELS // count):
        centres[0, block] = block % _IN_A_ROW * BLOCK_WIDTH + (BLOCK_WIDTH - 1) / 2 - _HALF
        centres[1, block] = _HALF - block // _IN_A_ROW * height - (height - 1) / 2
    for lane in range(count):
        spare[lane] = lane % BLOCK_WIDTH - (BLOCK_WIDTH - 1) / 2
        spare[count + lane] = (height - 1) / 2 - lane // BLOCK_WIDTH
    return load(spare, 0, lanes), load(spare, 1, lanes)


@inlined
def _measure(spans: NDArray, views: NDArray, count: int, scale: float, lanes: tuple) -> None:
    """Upper bounds for a tile, from the most bins that lie between two neighbouring pixels."""
    half_width, half_height = (BLOCK_WIDTH - 1) / 2, (len(lanes) // BLOCK_WIDTH - 1) / 2
    for view in range(count):
        n1, n2 = abs(views[2, view]), abs(views[3, view])
        d1, d2 = abs(views[5, view]), abs(views[6, view])
        nearest = 1 / (views[4, view] - (d1 + d2) * (_HALF + 1))
        widest = (n1 + n2) * (_HALF + 1) * nearest
        by_x, by_y = (n1 + d1 * widest) * nearest * scale, (n2 + d2 * widest) * nearest * scale
        spans[_HALF_SPAN, view] = by_x * half_width + by_y * half_height + _SLACK
        spans[_RAYS, view] = by_x if by_x > by_y else by_y


@inlined
def _aim(
    aimed: NDArray,
    firsts: NDArray,
    centres: NDArray,
    blocks: int,
    view: tuple,
    window: tuple,
    arc: Any,
) -> None:
    """In float64: each block's first bin, and from there its centre's place, direction and depth.

    A pixel is so near its block's centre that float32 then places it to a ten-millionth of a bin.
    """
    (position, scale, n1, n2, d0, d1, d2), (before, skipped, last) = view, window
    for block in range(blocks):
        x, y = centres[0, block], centres[1, block]
        depth = d0 + d1 * x + d2 * y
        t = (n1 * x + n2 * y) / depth
        aimed[_TURN, block] = scale * t
        if arc is not None:
            s = t * t
            depth *= 1 + s
            aimed[_COSINE, block] = np.float32(1) / np.sqrt(np.float32(1 + s))
            t += t * s * (-1 / 3 + s * (1 / 5 + s * (-1 / 7 + s * (1 / 9 + s * (-1 / 11)))))
        place = position + scale * t
        first = np.floor(place - before)
        aimed[_PLACE, block], aimed[_DEPTH, block] = place - first, depth
        first += skipped  # only now, so that all windows round a pixel's place alike
        first = first if first > MOST_RAYS else MOST_RAYS  # beyond the detector, all is zero
        firsts[block] = first if first < last else last


@inlined
def _landing(aimed: NDArray, block: int, offsets: tuple, lanes: tuple, arc: Any) -> tuple:
    """The place of each pixel from the first bin, its depth, and the inverse of that."""
    across, along, bend = offsets
    turn, centre = splat(aimed[_TURN, block], bend, lanes), splat(aimed[_PLACE, block], bend, lanes)
    depth = add(splat(aimed[_DEPTH, block], bend, lanes), along)
    aside = subtract_product(across, turn, along)
    if arc is None:
        inverse = divide(splat(1, bend, lanes), depth)
        return multiply_add(aside, inverse, centre), depth, inverse
    # The axes turn to the block's centre, and the depth is the distance from the source.
    depth = multiply_add(turn, multiply(across, bend), depth)
    tangent = divide(aside, depth)
    square = multiply(multiply(tangent, tangent), bend)
    angle = subtract_product(tangent, square, multiply(tangent, splat(1 / 3, bend, lanes)))
    depth = multiply(depth, splat(aimed[_COSINE, block], bend, lanes))
    depth = multiply_add(square, multiply(depth, splat(1 / 2, bend, lanes)), depth)
    return add(angle, centre), depth, divide(splat(1, bend, lanes), depth)


@inlined
def _add_rays(
    total: Any, tables: tuple, at: int, last: int, pixels: tuple, lanes: tuple, arc: Any
) -> Any:
    """Those from `at - last` to `at + 1 + last`, each counted from the pixel's own lane."""
    (values, reaches), (lane, far, depth, bend) = tables, pixels
    one, least = splat(1, far, lanes), splat(_ROUNDING, far, lanes)
    near = subtract(one, far)
    for ray in range(MOST_RAYS):  # a constant, so that the loop unrolls
        for window, apart in ((at - ray, far), (at + 1 + ray, near)):
            if arc is not None:  # the sine of the angle between pixel and ray
                sixth = multiply(apart, multiply(bend, splat(1 / 6, far, lanes)))
                apart = subtract_product(apart, multiply(apart, apart), sixth)
            share = subtract_product(permute(load_from(reaches, window, lanes), lane), depth, apart)
            value = permute(load_from(values, window, lanes), lane)
            total = where_less(least, share, multiply_add(share, value, total), total)
        if ray == last:
            break
        far, near = add(far, one), add(near, one)
    return total


@inlined
def _plane(by_x: float, by_y: float, x: Any, y: Any, lanes: tuple) -> Any:
    return multiply_add(splat(by_x, x, lanes), x, multiply(splat(by_y, y, lanes), y))


@inlined
def _add_tile(image: NDArray, top: int, left: int, sums: NDArray, lanes: tuple) -> None:
    count, height = len(lanes), len(lanes) // BLOCK_WIDTH
    for row in range(smaller(SIDE, len(image) - top)):
        first = row // height * _IN_A_ROW * count + row % height * BLOCK_WIDTH
        for column in range(smaller(SIDE, len(image) - left)):
            at = first + column // BLOCK_WIDTH * count + column % BLOCK_WIDTH
            image[np.uint64(top + row), np.uint64(left + column)] += sums[np.uint64(at)]


@bare_kernel
def back_project(
    image: NDArray,
    values: NDArray,
    reaches: NDArray | None,
    lanes: tuple,
    cosines: NDArray,
    sines: NDArray,
    detector_map: tuple,
    arc: bool | None,
    first_tile: int,
    end_tile: int,
) -> None:
    """Add the views, which lie between margins, to some tiles of `image`.

    With `reaches` it is the adjoint, and with None it is FBP's. `arc` is True or None. The types
    decide both, so only what is needed is compiled.
    """
    size, width, scale = len(image), values.shape[1], detector_map[3]
    count, blocks = len(lanes), _PIXELS // len(lanes)
    middle, tiles_in_a_row = (size - 1) / 2, (size + SIDE - 1) // SIDE
    views, spans = local_table(QUANTITIES, BUNDLE, np.float64), local_table(2, BUNDLE, np.float64)
    aimed, firsts = local_table(4, _MOST_BLOCKS, np.float32), local(_MOST_BLOCKS, np.int32)
    centres, sums = local_table(2, _MOST_BLOCKS, np.float64), local(_PIXELS, np.float32)
    x, y = _lay_out(centres, sums, lanes)
    bend = splat(1 / (scale * scale), x, lanes)
    for bundle in range(0, len(cosines), BUNDLE):
        end = smaller(bundle + BUNDLE, len(cosines))
        for tile in range(first_tile, end_tile):
            top, left = tile // tiles_in_a_row * SIDE, tile % tiles_in_a_row * SIDE
            at_x, at_y = left + _HALF - middle, middle - top - _HALF
            views_of_tile(views, at_x, at_y, cosines[bundle:end], sines[bundle:end], detector_map)
            _measure(spans, views, end - bundle, scale, lanes)
            for block in range(blocks):
                store(sums, block, splat(0, x, lanes))
            for view in range(end - bundle):
                position, reach = views[POSITION, view] + MARGIN, SIDE * spans[_RAYS, view]
                if position + reach < 0 or position - reach > width:
                    continue
                n1, n2, d1, d2 = views[2, view], views[3, view], views[5, view], views[6, view]
                terms = position, scale, n1, n2, views[4, view], d1, d2
                across = _plane(scale * n1, scale * n2, x, y, lanes)
                offsets = across, _plane(d1, d2, x, y, lanes), bend
                half_span, rays = spans[_HALF_SPAN, view], np.int64(spans[_RAYS, view] - _ROUNDING)
                windows = 1 + np.int64((2 * half_span + 1) / count)
                for window in range(windows):
                    limits = half_span, window * count, width - count - MOST_RAYS
                    _aim(aimed, firsts, centres, blocks, terms, limits, arc)
                    for block in range(blocks):
                        place, depth, inverse = _landing(aimed, block, offsets, lanes, arc)
                        below = floor(place)
                        lane, far = to_int32(place), subtract(place, below)
                        at = (bundle + view) * width + firsts[block]
                        before = load(sums, block, lanes)
                        if reaches is None:
                            a = permute(load_from(values, at, lanes), lane)
                            b = permute(load_from(values, at + 1, lanes), lane)
                            value = multiply_add(far, subtract(b, a), a)
                            total = multiply_add(value, multiply(inverse, inverse), before)
                        else:
                            tables, pixels = (values, reaches), (lane, far, depth, bend)
                            total = _add_rays(before, tables, at, rays, pixels, lanes, arc)
                        if windows > 1:
                            lane = subtract(lane, splat(window * count, lane, lanes))
                            total = where_less(lane, splat(count, lane, lanes), total, before)
                        store(sums, block, total)
            _add_tile(image, top, left, sums, lanes)
