"""FBP's weighted back-projection of one image, with one look-up for each pixel and view.

It serves where `single_blocks.py` is slower: for fine detectors, and without permutations.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ctkit.projector.cpu.jit import inlined, kernel
from ctkit.projector.cpu.simd import (
    add,
    floor,
    load,
    load_pairs,
    multiply,
    multiply_add,
    splat,
    store,
    subtract,
    to_int32,
)
from ctkit.projector.cpu.tiles import (
    HALF_HEIGHT,
    HALF_WIDTH,
    HEIGHT,
    PIXELS,
    POSITION,
    QUANTITIES,
    REACH,
    ROW,
    WIDTH,
    aim,
    columns,
    landing,
    views_of_tile,
)

BUNDLE = 64  # views that share one sweep through the image
_LANES = (0,) * 8


@inlined
def _land(taps: tuple, x: Any, rows: int, origin: int, aimed: tuple) -> None:
    """For each pixel: the bin below it, and the two bins' weights."""
    (bin_at, near, far), (whole, vectors) = taps, aimed
    y = splat(HALF_HEIGHT, x, ROW)
    for row in range(rows):
        position, weight = landing(y, vectors)
        below = floor(position)
        share = multiply(weight, subtract(position, below))
        store(bin_at, row, add(to_int32(below), splat(origin + whole, bin_at, ROW)))
        store(near, row, subtract(weight, share))
        store(far, row, share)
        y = add(y, splat(-1, y, ROW))


@kernel
def smear(
    image: NDArray, sinogram: NDArray, angles: NDArray, detector_map: tuple, tops: NDArray
) -> None:
    """Add the views to the tiles of `image` that begin in the rows `tops`.

    Each view has one zero before its bins, and two after them.
    """
    size, width = len(image), sinogram.shape[1]
    middle, x = (size - 1) / 2, columns()
    # One block, so that no two of them are a multiple of 4 KiB apart, which stalls the processor.
    space = np.empty((4, PIXELS + 256), np.float32)
    bin_at, sums, near, far = space[0].view(np.int32), space[1], space[2], space[3]
    views = np.empty((QUANTITIES, BUNDLE))
    for bundle in range(0, len(angles), BUNDLE):
        some = angles[bundle : bundle + BUNDLE]
        cosines, sines = np.cos(some), np.sin(some)
        for top in tops:
            rows = min(HEIGHT, size - top)
            for left in range(0, size, WIDTH):
                sums[:] = 0
                at_x, at_y = left + HALF_WIDTH - middle, middle - top - HALF_HEIGHT
                views_of_tile(views, at_x, at_y, cosines, sines, detector_map)
                for view in range(len(some)):
                    position, reach = views[POSITION, view], views[REACH, view]
                    if position + reach < -1 or position - reach > width:
                        continue
                    aimed = aim(x, views, view, position + 1, width - 2, detector_map)
                    _land((bin_at, near, far), x, rows, (bundle + view) * width, aimed)
                    for i in range(rows * WIDTH // len(_LANES)):
                        below, above = load_pairs(sinogram, bin_at, i * len(_LANES))
                        total = multiply_add(load(near, i, _LANES), below, load(sums, i, _LANES))
                        store(sums, i, multiply_add(load(far, i, _LANES), above, total))
                for row in range(rows):
                    for column in range(min(WIDTH, size - left)):
                        at = np.uint64(top + row), np.uint64(left + column)
                        image[at] += sums[np.uint64(row * WIDTH + column)]
