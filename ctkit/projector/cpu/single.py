"""Projecting one float32 image at a time, as fast at any angles as at even ones."""

import math
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray

from ctkit.projector.backend import Operation
from ctkit.projector.cpu import (
    rays,
    single_adjoint,
    single_blocks,
    single_forward,
    single_smear,
    tiles,
)
from ctkit.projector.cpu.batch import BatchKernels
from ctkit.projector.cpu.simd import permuted_lanes
from ctkit.projector.cpu.workload import deal, scratch, worth_waking
from ctkit.projector.detector_map import detector_map
from ctkit.threads import share, spans

_OBLIQUITY = 1.15  # along a row, rays are typically this much further apart than at right angles


class SingleKernels:
    def __init__(self, fallback: BatchKernels, lanes: int | None = None) -> None:
        self.fallback, self.geometry = fallback, fallback.geometry
        self.lanes = (0,) * (lanes or permuted_lanes() or 8)
        self._map = tuple(detector_map(self.geometry))

    @cached_property
    def step_costs(self) -> dict[Operation, float]:
        """The time for a view, where the batch kernels' on four lanes is 1. Measured with AVX2."""
        geometry, lanes = self.geometry, len(self.lanes)
        costs = dict.fromkeys(Operation, math.inf)
        if permuted_lanes():
            across, _, _, scale, _ = self._map
            in_a_window = 1 + (lanes - 1) * across * scale / _OBLIQUITY
            costs[Operation.FORWARD] = 2.1 / min(lanes, in_a_window)
        if tiles.source_is_clear(geometry):
            size = geometry.image_size
            costs[Operation.ADJOINT] = 0.6 * (size + 2 * tiles.WIDTH) / geometry.bins
        if tiles.suits_fbp(geometry):
            costs[Operation.SMEAR] = 0.3
        return costs | {each: costs[each] * share for each, share in self.in_blocks.items()}

    @cached_property
    def in_blocks(self) -> dict[Operation, float]:
        """The back-projections that are quicker by blocks, and what share of the time they take.

        The factors are fitted to timings with AVX2 and AVX-512.
        """
        if not permuted_lanes():
            return {}
        across, _, _, scale, arc = self._map
        lanes, bins_in_a_pixel = len(self.lanes), across * scale
        diagonal = math.hypot(single_blocks.BLOCK_WIDTH - 1, lanes / single_blocks.BLOCK_WIDTH - 1)
        windows = math.ceil((diagonal * bins_in_a_pixel + 1) / lanes)
        overhang = 1 + -self.geometry.image_size % single_blocks.SIDE / self.geometry.image_size
        vectors = windows / lanes * overhang * (1.5 if arc else 1)
        shares = {Operation.SMEAR: 7.2 * vectors}
        if single_blocks.suits_the_adjoint(self.geometry):
            shares[Operation.ADJOINT] = (5.5 + 3 * max(1, bins_in_a_pixel)) * vectors
        return {operation: share for operation, share in shares.items() if share < 1}

    def apply(self, operation: Operation, given: NDArray, wanted: NDArray, threads: int) -> None:
        run = (self._forward, self._adjoint, self._smear)[operation]
        if operation in self.in_blocks:
            run = partial(self._by_blocks, operation)
        steps = self.geometry.views * self.geometry.bins * self.geometry.image_size
        for source, result in zip(given, wanted, strict=True):
            run(source, result, worth_waking(threads, steps // 4))

    @cached_property
    def _table(self) -> rays.RayTable:
        return rays.ray_table(self.geometry)

    def _forward(self, image: NDArray, sinogram: NDArray, threads: int) -> None:
        size, margin, table = len(image), single_forward.MARGIN, self._table
        # An odd number of cache lines in a row spreads a column over all the cache's sets.
        pitch = (-(-(size + 2 * margin) // 16) | 1) * 16
        padded = scratch("image", (2, size, pitch), np.float32)
        padded[:, :, :margin] = padded[:, :, margin + size :] = 0
        padded[0, :, margin : margin + size], padded[1, :, margin : margin + size] = image, image.T
        sinogram.fill(0)

        def work(job: tuple[NDArray, NDArray]) -> None:
            single_forward.project(job[0], sinogram.ravel(), self.lanes, table.rays, job[1])

        jobs = [
            (turned, runs[first:end])
            for turned, runs in zip(padded, table.runs, strict=True)
            for first, end in spans(len(runs), max(threads, len(runs) // 16))
        ]
        share(work, jobs, threads)

    def _adjoint(self, sinogram: NDArray, image: NDArray, threads: int) -> None:
        side, table, angles = len(image) + 2, self._table, self.geometry.angles
        ramps = scratch("image", (2, side, side), np.float64)
        ramps.fill(0)

        def work(job: tuple[int, NDArray]) -> None:
            family, tops = job
            shape = single_adjoint.BUNDLE, sinogram.shape[1] + 1, 4
            sums = scratch("sinogram", shape, np.float64)
            sums[:, 0] = 0
            runs, values = table.runs[family], sinogram.ravel()
            single_adjoint.add_ramps(
                ramps[family], values, sums, table.rays, runs, family == 0, angles, self._map, tops
            )

        hands = deal(np.arange(0, side, tiles.HEIGHT), threads)
        share(work, [(family, tops) for family in (0, 1) for tops in hands], threads)
        with np.errstate(over="ignore"):
            mass = float(np.abs(sinogram).sum()) * self.geometry.pixel_mm
        doubtful = single_adjoint.second_differences(image, *ramps, mass) > image.size / 1000
        # Pixels near zero are right if no ray passes, but not if only faint ones do.
        if not math.isfinite(mass) or (doubtful and single_adjoint.has_faint_rays(sinogram)):
            self.fallback.apply(Operation.ADJOINT, sinogram[None], image[None], threads)

    def _smear(self, sinogram: NDArray, image: NDArray, threads: int) -> None:
        views, bins = sinogram.shape
        padded = scratch("sinogram", (views, bins + 3), np.float32)
        padded[:, 0] = padded[:, -2:] = 0
        padded[:, 1:-2] = sinogram
        image.fill(0)

        def work(tops: NDArray) -> None:
            single_smear.smear(image, padded, self.geometry.angles, self._map, tops)

        share(work, deal(np.arange(0, len(image), tiles.HEIGHT), threads), threads)

    @cached_property
    def _ray_terms(self) -> tuple[NDArray, NDArray]:
        return single_blocks.ray_terms(self.geometry)

    @cached_property
    def _turns(self) -> tuple[NDArray, NDArray]:
        return np.cos(self.geometry.angles), np.sin(self.geometry.angles)

    def _by_blocks(
        self, operation: Operation, sinogram: NDArray, image: NDArray, threads: int
    ) -> None:
        (views, bins), margin = sinogram.shape, single_blocks.MARGIN
        padded = scratch("sinogram", (views, bins + 2 * margin), np.float32)
        spare = padded.ravel()[: sinogram.size].reshape(sinogram.shape)
        if operation.follows_rays and single_blocks.has_wild_values(sinogram, spare):
            self._adjoint(sinogram, image, threads)
            return
        padded[:, :margin] = padded[:, -margin:] = 0
        weights, reaches = self._ray_terms if operation.follows_rays else (1, None)
        np.multiply(sinogram, weights, out=padded[:, margin:-margin])
        image.fill(0)
        given = image, padded, reaches, self.lanes, *self._turns, self._map, self._map[-1] or None
        count = math.ceil(len(image) / single_blocks.SIDE) ** 2
        jobs = spans(count, threads)  # no more, as each job reads the whole sinogram
        share(lambda job: single_blocks.back_project(*given, *job), jobs, threads)
