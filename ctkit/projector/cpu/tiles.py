"""Where the pixels of a tile land on the detector, for the kernels that serve one image.

Only the tile's centre needs float64. The pixels' offsets from it are small, so float32 gives them
to a few millionths of a bin, on twice the lanes.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ctkit.geometry import Geometry
from ctkit.projector.cpu.jit import inlined
from ctkit.projector.cpu.simd import add, clip, divide, load, multiply, multiply_add, splat
from ctkit.projector.detector_map import detector_map

HEIGHT, WIDTH = 16, 32
PIXELS = HEIGHT * WIDTH
HALF_HEIGHT, HALF_WIDTH = (HEIGHT - 1) / 2, (WIDTH - 1) / 2
POSITION, REACH, QUANTITIES = 0, 1, 7  # the rows that `views_of_tile` fills
ROW = (0,) * WIDTH  # a vector holds one row of a tile
_MOST_BINS_IN_A_PIXEL = 8
_WIDEST_ON_AN_ARC = 0.15  # up to this tangent, four terms give the arctangent to 3e-8 of itself


def source_is_clear(geometry: Geometry) -> bool:
    """Whether every tile looks small from the source, even one that overhangs the image."""
    if geometry.beam == "parallel":
        return True
    radius = math.hypot(HALF_HEIGHT, HALF_WIDTH)
    room = radius / (_WIDEST_ON_AN_ARC if geometry.detector == "arc" else 0.5)
    centre = math.hypot(geometry.image_size / 2 + HALF_HEIGHT, geometry.image_size / 2 + HALF_WIDTH)
    return geometry.source_to_center_mm / geometry.pixel_mm > centre + room


def suits_fbp(geometry: Geometry) -> bool:
    """On a finer detector, a tile spans so many bins that float32 blurs its pixels' places."""
    across, _, _, scale, _ = detector_map(geometry)
    return source_is_clear(geometry) and across * scale <= _MOST_BINS_IN_A_PIXEL


@inlined
def columns() -> Any:
    """Each column's x, from the tile's centre."""
    values = np.empty(WIDTH, np.float32)
    for column in range(WIDTH):
        values[column] = column - HALF_WIDTH
    return load(values, 0, ROW)


@inlined
def views_of_tile(
    views: NDArray, x: float, y: float, cosines: NDArray, sines: NDArray, detector_map: tuple
) -> None:
    """Fill a column of `views` for each angle, for the tile whose centre is (x, y).

    It holds the bin on which the centre lands, the most by which a pixel's differs, and n₁, n₂, d₀,
    d₁ and d₂. At an offset (dx, dy), the fraction (n₁ dx + n₂ dy) / (d₀ + d₁ dx + d₂ dy) is the
    change in the detector map's t. On an arc, it is the tangent of that change.
    """
    across, along, centre, scale, arc = detector_map
    for view in range(len(cosines)):
        cos, sin = cosines[view], sines[view]
        a, a1, a2 = across * (x * cos + y * sin), across * cos, across * sin
        d0, d1, d2 = 1 + along * (y * cos - x * sin), -along * sin, along * cos
        t = a / d0
        n1, n2 = a1 - t * d1, a2 - t * d2
        if arc:
            cosine = 1 / np.sqrt(1 + t * t)
            n1, n2 = n1 * cosine, n2 * cosine
            d0, d1, d2 = d0 / cosine, (d1 + t * a1) * cosine, (d2 + t * a2) * cosine
            t = np.arctan(t)
        widest = abs(n1) * HALF_WIDTH + abs(n2) * HALF_HEIGHT
        views[POSITION, view] = centre + scale * t
        views[REACH, view] = scale * widest / (d0 - abs(d1) * HALF_WIDTH - abs(d2) * HALF_HEIGHT)
        views[2, view], views[3, view] = n1, n2
        views[4, view], views[5, view], views[6, view] = d0, d1, d2


@inlined
def aim(
    x: Any, views: NDArray, view: int, position: float, last: int, detector_map: tuple
) -> tuple:
    """The whole bin from which `landing` counts, and what it needs to stay within 0 and `last`."""
    whole, scale, arc = np.int64(position), detector_map[3], detector_map[4]
    n0, n1, n2, shift = 0.0, views[2, view], views[3, view], position - whole
    d0, d1, d2 = views[4, view], views[5, view], views[6, view]
    if not arc:  # the place itself is then such a fraction
        n0, n1, n2 = shift * d0, scale * n1 + shift * d1, scale * n2 + shift * d2
    above = multiply_add(splat(n1, x, ROW), x, splat(n0, x, ROW)), splat(n2, x, ROW)
    below = multiply_add(splat(d1, x, ROW), x, splat(d0, x, ROW)), splat(d2, x, ROW)
    line = splat(scale, x, ROW), splat(shift, x, ROW)
    limits = splat(-whole, x, ROW), splat(last - whole, x, ROW)
    inside = views[REACH, view] + 1 < position < last - views[REACH, view] - 1
    return whole, (*above, *below, *line, *limits, arc, inside)


@inlined
def landing(y: Any, aimed: tuple) -> tuple:
    """For the tile's row at y: where its pixels land, and their weights in FBP.

    It takes no array, as numba would then count references in the innermost loop.
    """
    n, n2, d, d2, scale, shift, low, high, arc, inside = aimed
    one = splat(1, y, ROW)
    inverse = divide(one, multiply_add(d2, y, d))
    place, weight = multiply(multiply_add(n2, y, n), inverse), multiply(inverse, inverse)
    if arc:
        square = multiply(place, place)
        series = multiply_add(square, splat(-1 / 7, y, ROW), splat(1 / 5, y, ROW))
        series = multiply_add(square, series, splat(-1 / 3, y, ROW))
        place = multiply_add(scale, multiply_add(multiply(place, square), series, place), shift)
        weight = divide(weight, add(one, square))
    if not inside:
        place = clip(place, low, high)
    return place, weight
