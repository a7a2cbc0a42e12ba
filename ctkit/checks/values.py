"""Values that suggest other units, or counts in place of line integrals."""

import numpy as np
from numpy.typing import NDArray

from ctkit.caveats import Check
from ctkit.checks.problems import Problem
from ctkit.units import WATER_PER_MM

BEYOND_DETECTION = 30
"""A line integral that leaves one photon in 1e13."""
_BEYOND_BONE_PER_MM = 0.15
_BEYOND_METAL_PER_MM = 20
_MICROSCOPIC_MM = 0.1
_STILL_MEASURABLE = 10
_NOTABLE_SHADOW = 0.3
_SAMPLES_A_SIDE = 64


def image_problem(
    values: NDArray, units: str = "1/mm", pixel_mm: float | None = None
) -> Problem | None:
    """Why an image does not look as if it were in these units."""
    sample, stride = _sample(values)
    # A metal implant is no reason for a warning.
    low, air, high = _percentiles(sample, 1, 10, 99)
    span = f"its values run from {low:.3g} to {high:.3g}"
    if units == "hu":
        cause = f"{span}, with no air at -1000 HU. Check --units, --scale and --offset."
        return Problem(Check.VALUES, cause) if low > -200 else None
    if low < -200:
        cause = f"{span}, like Hounsfield units. If they are, import them with --units hu."
        return Problem(Check.VALUES, cause, is_sure=True)
    scale = 10 if units == "1/cm" else 1
    taken = f"{span}, taken as {units}, where water has {WATER_PER_MM * scale:g}"
    # Noise around 0 is as often high as low, and has no floor.
    has_floor = air < 0.8 * low and -low / scale > _BEYOND_BONE_PER_MM
    if has_floor or -low > 3 * max(high, 0):
        cause = f"{taken} and air 0. Check --units, --scale and --offset."
        return Problem(Check.VALUES, cause, is_sure=-air / scale > _BEYOND_BONE_PER_MM)
    if high / scale <= _BEYOND_BONE_PER_MM:
        return None
    cause = f"{taken}. Check --units, --scale and --pixel-mm."
    if pixel_mm is None:
        return Problem(Check.VALUES, cause, is_sure=high / scale > _BEYOND_METAL_PER_MM)
    deepest = sample.sum(axis=0).max() * stride * pixel_mm / scale
    # Soft X-rays are stopped far more, so a small sample need only let some of them through.
    if pixel_mm < _MICROSCOPIC_MM and deepest <= _STILL_MEASURABLE:
        return None
    return Problem(Check.VALUES, cause, is_sure=deepest > BEYOND_DETECTION)


def sinogram_problem(values: NDArray) -> Problem | None:
    """Why a sinogram does not look like line integrals."""
    ends, sample = values[:, [0, -1]].astype(np.float64), _sample(values)[0]
    low, high = _percentiles(sample, 1, 99)
    edge, third = ends.mean(), sample.shape[1] // 3
    least_edge = max(high / 2, 1.1 * sample[:, third : -third or None].mean())
    if high > BEYOND_DETECTION or -low > max(3 * high, _NOTABLE_SHADOW):
        fault, is_sure = f"its values run from {low:.3g} to {high:.3g}", True
    elif high > _NOTABLE_SHADOW and edge - 4 * ends.std() / ends.size**0.5 > least_edge:
        fault = "it is higher at the detector's edges than in the middle, like an intensity"
        # The open beam is the brightest, and the same in all views. A chest's sides are not.
        is_sure = edge > 0.8 * high and ends.std() < 0.1 * edge
    else:
        return None
    return Problem(
        Check.VALUES,
        f"{fault}. A sinogram must hold line integrals, -log(I/I0); import raw counts with --flat "
        "or --air.",
        is_sure,
    )


def _sample(values: NDArray) -> tuple[NDArray, int]:
    stride = max(1, min(values.shape) // _SAMPLES_A_SIDE)
    return values[::stride, ::stride].astype(np.float64), stride


def _percentiles(values: NDArray, *percents: int) -> list[float]:
    """np.percentile takes several times longer, which counts with many small cases."""
    ordered = np.sort(values, axis=None)
    return [float(ordered[round(percent / 100 * (ordered.size - 1))]) for percent in percents]
