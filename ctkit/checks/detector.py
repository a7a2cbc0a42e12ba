"""Whether the detector sees all of the object, and whether the grid suits the detector."""

import math

import numpy as np
from numpy.typing import NDArray

from ctkit.binning import Binning
from ctkit.caveats import Check
from ctkit.checks.problems import Problem
from ctkit.geometry import Geometry
from ctkit.projector import Projector
from ctkit.projector.coverage import heaviest_view, is_displaced, widens_the_field

# The shadow on an end of the detector, as a share of the deepest; and the share of views with it.
_NOTABLE, _GRAVE = (0.15, 0.2), (0.25, 0.4)
_EMPTY = 0.1  # a line integral
_LEAST_BINS = 16
_MOST_VIEWS = 64
_FAR_FINER = 2.5
_NOTABLE_HEADROOM, _GRAVE_HEADROOM = 0.02, 0.05


def gap_problem(geometry: Geometry) -> Problem | None:
    if (width := heaviest_view(geometry)) is None:
        return None
    return Problem(
        Check.COVERAGE,
        f"its angles have several wide gaps, and one view stands for {math.degrees(width):.0f} "
        "degrees. The FBP, which is the baseline, streaks more than it need.",
    )


class Shadows:
    """Where a sinogram's shadow falls: on the detector's ends, or on rays that miss the grid."""

    def __init__(self, geometry: Geometry) -> None:
        self._geometry = geometry
        self._views = np.argsort(geometry.angles)[:: max(1, geometry.views // _MOST_VIEWS)]
        angle, distance = geometry.with_views(self._views).rays()
        half_mm = geometry.image_size * geometry.pixel_mm / 2 + geometry.ray_spacing_mm
        self._passing = np.abs(distance) > half_mm * (np.abs(np.cos(angle)) + np.abs(np.sin(angle)))
        self._is_widened = widens_the_field(geometry)

    def truncation_problem(self, sinogram: NDArray) -> Problem | None:
        geometry, values = self._geometry, sinogram[self._views]
        if geometry.bins < _LEAST_BINS or (peak := float(values.max())) < _EMPTY:
            return None
        width = max(2, geometry.bins // 100)
        ends = np.array([values[:, :width].mean(axis=1), values[:, -width:].mean(axis=1)])
        near = int(geometry.bin_offset <= 0)
        if self._is_widened:  # then the near end is meant to lie in the shadow
            ends[near] = 0
        if ends.max() <= _NOTABLE[0] * peak:
            return None
        ends -= 4 * np.median(np.abs(np.diff(values[:, [0, 1, -2, -1]])[:, ::2]))  # the noise

        def share_cut(depth: float) -> float:
            return float((ends > depth * peak).any(axis=0).mean())

        if (cut := share_cut(_NOTABLE[0])) < max(_NOTABLE[1], min(0.5, 1.5 / len(values))):
            return None
        is_sure = share_cut(_GRAVE[0]) > _GRAVE[1]
        if is_displaced(geometry) and ends[1 - near].max() <= _NOTABLE[0] * peak:
            return Problem(
                Check.COVERAGE,
                "the detector is displaced and the scan is no full turn, so some lines through the "
                "object are never measured. The FBP, which is the baseline, has wrong values. Use "
                "a full turn, or a detector that covers the object.",
                is_sure or cut > _GRAVE[1],
            )
        return Problem(
            Check.TRUNCATION,
            f"in {cut:.0%} of its views the object reaches beyond the detector. That gives the "
            "FBP, which is the baseline, a bright rim and wrong values. Use a wider detector, or "
            f"extend the views with 'ctkit import --pad {geometry.bins // 4}'. If the ends do see "
            "air, import the counts with --air.",
            is_sure,
        )

    def crop_problem(self, sinogram: NDArray) -> Problem | None:
        """Whether the grid cuts off measured matter. A truth, if there is one, fixes the grid."""
        geometry, values = self._geometry, sinogram[self._views]
        if not self._passing.any() or (peak := np.percentile(values, 99)) < _EMPTY:
            return None
        dense = values > _NOTABLE[0] * peak
        dense[:, 1:] &= dense[:, :-1].copy()  # one bin alone is noise
        if values[self._passing & dense].sum() <= 0.01 * np.abs(values).sum():
            return None
        size = math.ceil(2 * geometry.reach_mm / geometry.pixel_mm)
        return Problem(
            Check.GRID,
            f"the grid of {geometry.image_size * geometry.pixel_mm:.4g} mm leaves out some of what "
            f"was measured. To see it all, use --size {size} with --pixel-mm "
            f"{geometry.pixel_mm:.5g}.",
        )

    def shows_matter_outside(self, sinogram: NDArray) -> bool:
        """Whether anything, however faint, lies beyond the grid or the field of view."""
        values = sinogram[self._views]
        ends = values[:, [0, 1, -2, -1]].reshape(-1, 2, 2).mean(axis=2)
        if self._is_widened:
            ends = ends[:, int(self._geometry.bin_offset > 0)]
        beyond = np.concatenate([ends.ravel(), values[self._passing]])
        noise = max(-float(beyond.min()), 0)
        return bool(beyond.max() > 0.02 * values.max() + 2 * noise)


class FineDetector:
    """The FBP samples each pixel at its centre, and so keeps noise that the truth averages out.

    This measures the headroom that an FBP of binned views would have.
    """

    def __init__(self, geometry: Geometry, threads: int | None) -> None:
        self._ratio = ratio = geometry.pixel_mm / geometry.ray_spacing_mm
        factors = []
        if ratio >= _FAR_FINER:
            factors = [1, math.floor(ratio / _FAR_FINER) + 1, round(ratio)]
        self._binnings = {
            factor: Binning(geometry.bins, factor)
            for factor in factors
            if factor <= geometry.bins // 2
        }
        self._projectors = {
            factor: Projector(binning.of(geometry), threads=threads)
            for factor, binning in self._binnings.items()
        }
        self._errors = dict.fromkeys(self._binnings, 0.0)
        self._mask = geometry.field_of_view_mask()

    def add(self, sinograms: NDArray, truths: NDArray) -> None:
        for factor, A in self._projectors.items():
            images = A.fbp(self._binnings[factor](sinograms))
            errors = (np.maximum(images, 0) - np.maximum(truths, 0))[:, self._mask]
            self._errors[factor] += float(errors.std(axis=1, dtype=np.float64).sum())

    def problem(self) -> Problem | None:
        if not self._errors.get(1):
            return None
        best = min(self._errors, key=self._errors.__getitem__)
        if (headroom := 1 - self._errors[best] / self._errors[1]) < _NOTABLE_HEADROOM:
            return None
        return Problem(
            Check.COARSE_GRID,
            f"the detector is {self._ratio:.2g} times finer than the grid, so the baseline is "
            f"needlessly poor: an FBP of binned views would have a headroom of {headroom:.2f}. Bin "
            f"the scans with 'ctkit import --bin {best}', and reconstruct from those.",
            is_sure=headroom >= _GRAVE_HEADROOM,
        )
