"""Moving a batch between its usual layout and the kernels', in which the lane is the last axis.

A small batch would leave lanes empty. The square's symmetries fill them: the view at θ + 90° of an
image is the view at θ of the image turned back by 90°, so a turned or mirrored copy in a spare lane
yields a further view for free, if the scan has that view.
"""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ctkit.geometry import Geometry
from ctkit.projector.cpu.jit import bare_kernel
from ctkit.projector.cpu.simd import smaller

EMPTY = -1
_TURN = 1 << 30  # angles that differ by less than 2π / _TURN are the same


class Symmetry(NamedTuple):
    quarter_turns: int
    mirrored: bool


class Placement(NamedTuple):
    """Where each row of each copy starts in one flattened case, and the step between its values."""

    start: NDArray[np.int64]  # (copy, row); EMPTY where the row stands for nothing
    step: NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class Folding:
    """The views that must be traced when each image fills several lanes, and what lanes hold."""

    traced: Geometry
    image: Placement
    sinogram: Placement

    @property
    def copies(self) -> int:
        return len(self.image.start)


def symmetry_sets(geometry: Geometry) -> list[tuple[Symmetry, ...]]:
    mirrors = [(False,), (False, True)] if geometry.bin_offset == 0 else [(False,)]
    turns = [(0,), (0, 2), (0, 1), (0, 1, 2, 3)]
    return [tuple(Symmetry(k, m) for m in ms for k in ks) for ms in mirrors for ks in turns]


def fold(geometry: Geometry, symmetries: tuple[Symmetry, ...]) -> Folding:
    """Give each view of the scan to exactly one copy of one traced view."""
    bins = geometry.bins
    ticks = (np.round(geometry.angles / (2 * np.pi) * _TURN).astype(np.int64) % _TURN).tolist()
    waiting: dict[int, list[int]] = defaultdict(list)
    for view, tick in enumerate(ticks):
        waiting[tick].append(view)
    # A centred parallel beam sees the same lines from the far side, with its bins reversed.
    sides = (0, 1) if geometry.beam == "parallel" and geometry.bin_offset == 0 else (0,)

    def claim(tick: int, symmetry: Symmetry) -> tuple[int, int]:
        target = (-tick if symmetry.mirrored else tick) + symmetry.quarter_turns * _TURN // 4
        for side in sides:
            if views := waiting.get((target + side * _TURN // 2) % _TURN):
                first = views.pop(0) * bins
                return (first + bins - 1, -1) if symmetry.mirrored != side else (first, 1)
        return EMPTY, 0

    traced, rows = [], []
    for view, tick in enumerate(ticks):
        if view in waiting[tick]:
            traced.append(view)
            rows.append([claim(tick, symmetry) for symmetry in symmetries])
    sinogram = Placement(*np.array(rows, dtype=np.int64).T.copy())
    return Folding(geometry.with_views(traced), _place_image(geometry, symmetries), sinogram)


def _place_image(geometry: Geometry, symmetries: tuple[Symmetry, ...]) -> Placement:
    size = geometry.image_size
    index = np.arange(size * size, dtype=np.int64).reshape(size, size)
    turned = [np.rot90(index, -symmetry.quarter_turns) for symmetry in symmetries]
    copies = [c[:, ::-1] if s.mirrored else c for c, s in zip(turned, symmetries, strict=True)]
    start = np.array([copy[:, 0] for copy in copies])
    return Placement(start, np.array([copy[:, min(1, size - 1)] for copy in copies]) - start)


@bare_kernel
def pack(
    cases: NDArray,
    packed: NDArray,
    block: tuple,
    start: NDArray,
    step: NDArray,
    first: int,
    last: int,
    tile: int,
) -> None:
    """Copy rows first..last of `cases` (case, value) into `packed` (row, column, lane).

    `block` is the row, column and lane at which the values begin, and the number of their columns.
    """
    copies, (down, right, _, columns), lanes = len(start), block, packed.shape[2]
    width = 256 // tile
    for top in range(first, last, tile):
        for left in range(0, columns, width):
            count = smaller(width, columns - left)
            for lane in range(lanes):
                case, copy = divmod(lane, copies)
                for row in range(top, smaller(top + tile, last)):
                    if case >= len(cases) or start[copy, row] == EMPTY:
                        for column in range(count):
                            packed[down + row, np.uint64(right + left + column), lane] = 0
                        continue
                    at, stride = start[copy, row] + left * step[copy, row], step[copy, row]
                    for column in range(count):
                        value = cases[case, np.uint64(at + column * stride)]
                        packed[down + row, np.uint64(right + left + column), lane] = value


@bare_kernel
def unpack(
    cases: NDArray,
    packed: NDArray,
    block: tuple,
    start: NDArray,
    step: NDArray,
    first: int,
    last: int,
    tile: int,
    add: bool,
) -> None:
    """The transpose of `pack`. With `add`, copies that stand for one value are summed."""
    copies, (down, right, first_lane, columns) = len(start), block
    width = 256 // tile
    for top in range(first, last, tile):
        for left in range(0, columns, width):
            count = smaller(width, columns - left)
            for lane in range(len(cases) * copies):
                case, copy = divmod(lane, copies)
                for row in range(top, smaller(top + tile, last)):
                    if start[copy, row] == EMPTY:
                        continue
                    at, stride = start[copy, row] + left * step[copy, row], step[copy, row]
                    for column in range(count):
                        value = packed[
                            down + row, np.uint64(right + left + column), first_lane + lane
                        ]
                        if add:
                            cases[case, np.uint64(at + column * stride)] += value
                        else:
                            cases[case, np.uint64(at + column * stride)] = value
