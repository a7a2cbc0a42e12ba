"""Projecting up to 16 images at once, with an image or a turned copy of one in each lane."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ctkit.geometry import Geometry
from ctkit.projector.backend import Operation
from ctkit.projector.cpu import pixels, rays
from ctkit.projector.cpu.layout import Folding, Placement, fold, pack, symmetry_sets, unpack
from ctkit.projector.cpu.workload import deal, scratch, worth_waking
from ctkit.projector.detector_map import ATAN_SERIES, detector_map
from ctkit.threads import share, spans

LANES = 16
STEP_COST = {4: 1.0, 8: 1.1, 16: 1.6}  # relative time for one sample of one ray, by lanes


class _Inner(NamedTuple):
    """A packed array less its border. For a view, numba would compile each kernel again."""

    packed: NDArray
    top: int
    left: int
    rows: int
    columns: int

    def from_lane(self, lane: int) -> tuple[NDArray, tuple[int, ...]]:
        return self.packed, (self.top, self.left, lane, self.columns)


class BatchKernels:
    def __init__(self, geometry: Geometry) -> None:
        self.geometry = geometry
        self._tables: dict[Folding, rays.RayTable] = {}
        self._plans: dict[int, tuple[Folding, int]] = {}

    @cached_property
    def _foldings(self) -> list[Folding]:
        return [fold(self.geometry, symmetries) for symmetries in symmetry_sets(self.geometry)]

    def plan(self, cases: int) -> tuple[Folding, int]:
        """The cheapest way to fill the lanes with this many cases, and the number of lanes."""
        if cases not in self._plans:
            plans = [
                (folding, lanes)
                for folding in self._foldings
                for lanes in STEP_COST
                if folding.copies * cases <= lanes
            ]
            self._plans[cases] = min(
                plans, key=lambda p: (p[0].traced.views * STEP_COST[p[1]], p[0].copies)
            )
        return self._plans[cases]

    def apply(self, operation: Operation, given: NDArray, wanted: NDArray, threads: int) -> None:
        given, wanted = given.reshape(len(given), -1), wanted.reshape(len(given), -1)
        folding, lanes = self.plan(len(given))
        (views, bins), size = folding.traced.sinogram_shape, self.geometry.image_size
        threads = worth_waking(threads, views * bins * size)
        border = 0 if operation.follows_rays else 1
        # With this pitch, neither a column nor a diagonal falls into only a few cache sets.
        pitch = size + 2 + (5 - size - 2) % 8
        image = scratch("image", (size + 2, pitch, lanes), given.dtype)
        sinogram = scratch("sinogram", (views, bins + 2 * border, lanes), given.dtype)
        inner_image = _Inner(image, 1, 1, size, size)
        inner_sinogram = _Inner(sinogram, 0, border, views, bins)
        tile = 1 if folding.copies == 1 else 16  # turned copies are read down their columns

        if operation.gives_sinogram:
            image[0] = image[-1] = image[:, 0] = image[:, size + 1] = 0
            _pack(given, inner_image, folding.image, tile, threads)
            _clear(sinogram, threads)
        else:
            sinogram[:, :border] = sinogram[:, border + bins :] = 0
            _pack(given, inner_sinogram, folding.sinogram, 1, threads)
            _clear(image, threads)

        run = self._trace if operation.follows_rays else self._smear
        run(folding, image, sinogram, operation.gives_sinogram, threads)

        if operation.gives_sinogram:
            _unpack(wanted, inner_sinogram, folding.sinogram, threads)
        elif folding.copies == 1:
            _unpack(wanted, inner_image, folding.image, threads)
        else:
            _unpack_summed(wanted, inner_image, folding.image, tile, threads)

    def _trace(
        self, folding: Folding, image: NDArray, sinogram: NDArray, to_sinogram: bool, threads: int
    ) -> None:
        if folding not in self._tables:
            self._tables[folding] = rays.ray_table(folding.traced)
        table, size = self._tables[folding], self.geometry.image_size
        pitch, lanes = image.shape[1], (0,) * image.shape[2]
        tops, hands = np.arange(0, size, rays.BAND), 1 if threads == 1 else 2 * threads

        def trace(job: tuple[NDArray, int, int, NDArray]) -> None:
            rays.trace(image, sinogram, lanes, table.rays, *job, size, not to_sinogram)

        families = [(table.runs[0], pitch, 1), (table.runs[1], 1, pitch)]
        if to_sinogram:
            jobs = [
                (runs[first:end], along, across, tops)
                for runs, along, across in families
                for first, end in spans(len(runs), max(threads, len(runs) // rays.BUNDLE))
            ]
            share(trace, jobs, threads)
        else:
            for family in families:  # one after the other: rows and columns share pixels
                share(trace, [(*family, some) for some in deal(tops, hands)], threads)

    def _smear(
        self, folding: Folding, image: NDArray, sinogram: NDArray, to_sinogram: bool, threads: int
    ) -> None:
        size, angles = self.geometry.image_size, folding.traced.angles
        lanes, terms = (0,) * image.shape[2], tuple(detector_map(self.geometry))
        arc = ATAN_SERIES if detector_map(self.geometry).arc else None
        tops, hands = np.arange(0, size, pixels.HEIGHT), 1 if threads == 1 else 2 * threads

        def smear(job: tuple[slice, NDArray]) -> None:
            views, some = job
            turns = np.cos(angles[views]), np.sin(angles[views])
            pixels.smear(image, sinogram[views], lanes, *turns, terms, arc, size, some, to_sinogram)

        if to_sinogram:
            share(smear, [(slice(*span), tops) for span in spans(len(angles), threads)], threads)
        else:
            share(smear, [(slice(None), some) for some in deal(tops, hands)], threads)


def _by_rows(work: Callable[[int, int], object], rows: int, threads: int) -> None:
    if threads == 1:  # on a small image, cutting up the work would cost as much as doing it
        work(0, rows)
    else:
        share(lambda span: work(*span), spans(rows, threads), threads)


def _clear(packed: NDArray, threads: int) -> None:
    _by_rows(lambda first, end: packed[first:end].fill(0), len(packed), threads)


def _pack(cases: NDArray, inner: _Inner, where: Placement, tile: int, threads: int) -> None:
    given = cases, *inner.from_lane(0), *where
    _by_rows(lambda *rows: pack(*given, *rows, tile), inner.rows, threads)


def _unpack(cases: NDArray, inner: _Inner, where: Placement, threads: int) -> None:
    given = cases, *inner.from_lane(0), *where
    _by_rows(lambda *rows: unpack(*given, *rows, 1, False), inner.rows, threads)


def _unpack_summed(
    cases: NDArray, inner: _Inner, where: Placement, tile: int, threads: int
) -> None:
    """A row of one copy is a column of another, so here threads take whole cases."""

    def work(first: int, end: int) -> None:
        cases[first:end] = 0
        lanes = inner.from_lane(first * len(where.start))
        unpack(cases[first:end], *lanes, *where, 0, inner.rows, tile, True)

    _by_rows(work, len(cases), threads)
