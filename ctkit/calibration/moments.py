"""The axis from each view's lowest moments, for scans that measure few lines twice.

∫ p(θ, γ) exp(iγ) dγ is the object's Cauchy transform at the source. So it is a series in
exp(-inθ) with n ≥ 0 only, whose first term is real. An offset turns that term, and the wrong
sense needs negative n. In a parallel beam this says that a view's mass is constant, and that its
centroid follows a sine (Helgason, The Radon Transform, 1980). Views may be few, but not truncated.
"""

import math

import numpy as np
from numpy.typing import NDArray

from ctkit.calibration.findings import Axis
from ctkit.geometry import Geometry
from ctkit.projector.coverage import merged_views

_LEAST_VIEWS = 6
_MOST_AT_THE_EDGE = 0.02  # of the largest line integral
_NEGLIGIBLE_BINS = 0.05
_FAR_AWAY = 1e6  # detector widths: a fan that stands for a parallel beam


def moment_fit(sinograms: NDArray, geometry: Geometry) -> tuple[Axis, float]:
    """The axis, and the residual there."""
    values, angles = merged_views(sinograms, geometry.angles, 360)
    edge = max(1, geometry.bins // 64)
    left, right = values[..., :edge].mean(axis=-1), values[..., -edge:].mean(axis=-1)
    noise = np.median(np.abs(np.diff([left, right], axis=-1))) if len(angles) > 1 else 0
    truncated = np.abs([left, right]).max() > _MOST_AT_THE_EDGE * values.max() + 5 * noise
    if len(angles) < _LEAST_VIEWS or truncated or not (values.sum(axis=(0, 2)) > 0).all():
        return Axis(), math.nan
    # The conditions are linear, so the sum of the cases obeys them too.
    total = values.sum(axis=0, dtype=np.float64)
    offset, error = geometry.bin_offset, math.inf
    for _ in range(4):
        shift, error, left_over = _shift(total, angles, geometry, offset)
        offset += shift
        if not abs(offset) < geometry.bins / 2:
            return Axis(), math.nan
    # Air that is not at zero moves every centroid alike, which leaves no residual.
    air = np.linspace(left.sum(axis=0).mean(), right.sum(axis=0).mean(), geometry.bins)
    bias = abs(_shift(total - air, angles, geometry, offset)[0])
    return Axis(offset, 3 * error + 2 * bias + 2 * _NEGLIGIBLE_BINS), left_over


def moment_residual(sinograms: NDArray, geometry: Geometry) -> float:
    """What the series cannot explain with the geometry's own offset, as a share of the signal."""
    values, angles = merged_views(sinograms, geometry.angles, 360)
    total = values.sum(axis=0, dtype=np.float64)
    return _shift(total, angles, geometry, geometry.bin_offset, free=False)[2]


def _shift(
    sinogram: NDArray, angles: NDArray, geometry: Geometry, offset: float, free: bool = True
) -> tuple[float, float, float]:
    """The change of offset that the series asks for, its standard error, and the residual."""
    geometry = geometry.replace(bin_offset=offset)
    gamma = geometry.fan_angles()
    if geometry.beam == "parallel":
        gamma = geometry.bin_centers_mm() / (geometry.bin_mm * geometry.bins * _FAR_AWAY)
    width, spread = np.gradient(gamma), float(gamma.std())
    moment = sinogram @ (width * np.exp(1j * gamma))
    moment /= np.abs(moment).mean() * spread

    # Term n moves a centroid by at most r (r/R)^(n-1), for an object of radius r.
    decay, views = math.sin(np.ptp(gamma) / 2), len(angles)
    needed = 1 + int(math.log(2 * _NEGLIGIBLE_BINS / geometry.bins) / math.log(decay))
    waves = np.exp(-1j * np.outer(angles, np.arange(min(needed, views // 2 - 1) + 1)))
    terms = np.hstack([1j * waves[:, 0 if free else 1 :], waves])
    # The real part is the mass, whose errors are larger by the inverse of the fan's width.
    design = np.vstack([terms.real * spread, terms.imag])
    data = np.concatenate([moment.real * spread, moment.imag])
    inverse = np.linalg.pinv(design / (norms := np.linalg.norm(design, axis=0)), rcond=1e-13)
    weights = inverse @ data / norms
    left = (data - design @ weights).reshape(2, views)

    variance = np.square(left).sum() / (2 * views - design.shape[1])
    white = min(variance, np.square(np.diff(left)).mean() / 2)
    # What varies slowly, as from beam hardening, does not average out over the views.
    error = (
        math.sqrt(white + (variance - white) * views / 2) * np.linalg.norm(inverse[0]) / norms[0]
    )
    bins = spread / np.average(width, weights=sinogram.sum(axis=0).clip(min=0) + 1e-30)
    return float(-weights[0] * bins), float(error * bins), math.sqrt(variance)
