"""Whether the detector sees all of the object, and whether the grid suits the detector."""

import math

import numpy as np
from numpy.typing import NDArray

from ctkit.binning import Binning
from ctkit.geometry import Geometry
from ctkit.projector import Projector
from ctkit.projector.coverage import widens_the_field

_MOST_AT_AN_END = 0.15  # of the largest line integral
_LEAST_BINS = 16
_FAR_FINER = 2.5
_MOST_ERROR_LEFT = 0.9


def truncation_doubt(geometry: Geometry, sinogram: NDArray) -> str | None:
    if geometry.bins < _LEAST_BINS:
        return None
    width = max(2, geometry.bins // 100)
    ends = np.array(
        [np.median(sinogram[:, :width], axis=1), np.median(sinogram[:, -width:], axis=1)]
    )
    if widens_the_field(geometry):  # then the near end is meant to lie in the shadow
        ends = ends[[int(geometry.bin_offset > 0)]]
    noise = np.median(np.abs(np.diff(sinogram[:, [0, 1, -2, -1]])[:, ::2]))
    peak = np.percentile(sinogram[:: max(1, len(sinogram) // 64)], 99)
    cut = (ends > _MOST_AT_AN_END * peak + 4 * noise).any(axis=0)
    if peak <= 0 or cut.mean() < 0.05:
        return None
    return (
        f"in {cut.mean():.0%} of its views the object reaches beyond the detector. Such truncated "
        "views give the FBP, which is the baseline, a bright rim and wrong values. 'ctkit import "
        f"--pad {geometry.bins // 4}' extends them smoothly."
    )


def crop_doubt(geometry: Geometry, sinogram: NDArray) -> str | None:
    """For scans without a truth, whose grid is anyone's choice."""
    views = slice(None, None, max(1, geometry.views // 32))
    (angle, distance), values = geometry.with_views(views).rays(), sinogram[views]
    half_mm = geometry.image_size * geometry.pixel_mm / 2 + geometry.ray_spacing_mm
    passing = np.abs(distance) > half_mm * (np.abs(np.cos(angle)) + np.abs(np.sin(angle)))
    dense = values > _MOST_AT_AN_END * np.percentile(values, 99)
    dense[:, 1:] &= dense[:, :-1].copy()  # one bin alone is noise
    if values[passing & dense].sum() <= 0.01 * np.abs(values).sum():
        return None
    size = math.ceil(2 * geometry.reach_mm / geometry.pixel_mm)
    return (
        f"the grid of {geometry.image_size * geometry.pixel_mm:.4g} mm leaves out some of what was "
        f"measured. To see it all, use --size {size} with --pixel-mm {geometry.pixel_mm:.5g}."
    )


def coarse_grid_doubt(
    geometry: Geometry, sinogram: NDArray, truth: NDArray, baseline: NDArray, threads: int | None
) -> str | None:
    """The FBP samples each pixel at its centre, and so keeps noise that the truth averages out."""
    if (ratio := geometry.pixel_mm / geometry.ray_spacing_mm) < _FAR_FINER:
        return None
    mask = geometry.field_of_view_mask()

    def error(image: NDArray) -> float:
        return float(np.std((np.maximum(image, 0) - np.maximum(truth, 0))[mask]))

    errors = {}
    for factor in {max(2, round(ratio / 2)), min(round(ratio), geometry.bins // 2)}:
        binning = Binning(geometry.bins, max(1, factor))
        errors[factor] = error(
            Projector(binning.of(geometry), threads=threads).fbp(binning(sinogram))
        )
    best, own = min(errors, key=errors.__getitem__), error(baseline)
    if errors[best] >= _MOST_ERROR_LEFT * own:
        return None
    return (
        f"the detector is {ratio:.2g} times finer than the grid, so the baseline is needlessly "
        f"noisy: an FBP of binned views would have a headroom of about {1 - errors[best] / own:.2f}"
        f". Bin the scans with 'ctkit import --bin {best}', and reconstruct from those."
    )
