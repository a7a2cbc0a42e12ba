"""Values that suggest other units, or counts in place of line integrals."""

import numpy as np
from numpy.typing import NDArray

from ctkit.units import WATER_PER_MM

_BEYOND_BONE_PER_MM = 0.15
_BEYOND_DETECTION = 30  # a line integral that leaves one photon in 1e13
_MICROSCOPIC_MM = 0.1
_STILL_MEASURABLE = 10


def image_doubt(values: NDArray, units: str = "1/mm", pixel_mm: float | None = None) -> str | None:
    """Why an image does not look as if it were in these units."""
    sample, stride = _sample(values)
    low, high = np.percentile(sample, [1, 99])  # a metal implant is no reason for doubt
    span = f"its values run from {low:.3g} to {high:.3g}"
    if units == "hu":
        advice = "Check --units, --scale and --offset."
        return f"{span}, with no air at -1000 HU. {advice}" if low > -200 else None
    if low < -200:
        return f"{span}, like Hounsfield units. If they are, import them with --units hu."
    scale = 10 if units == "1/cm" else 1
    too_dense = high / scale > _BEYOND_BONE_PER_MM
    if too_dense and pixel_mm is not None and pixel_mm < _MICROSCOPIC_MM:
        # Soft X-rays are stopped far more, so a small sample need only let some of them through.
        too_dense = sample.sum(axis=0).max() * stride * pixel_mm / scale > _STILL_MEASURABLE
    if too_dense or 0 < sample.max() < 1e-4 or -low > max(high, 0):
        water = WATER_PER_MM * scale
        return f"{span}, taken as {units}, where water has {water:g}. Check --units in the import."
    return None


def sinogram_doubt(values: NDArray) -> str | None:
    """Why a sinogram does not look like line integrals."""
    values = _sample(values)[0]
    low, high = np.percentile(values, [1, 99])
    edge, third = values[:, [0, -1]].mean(), values.shape[1] // 3
    if high > _BEYOND_DETECTION or -low > max(high, 0):
        fault = f"its values run from {low:.3g} to {high:.3g}"
    elif edge > high / 2 and edge > 1.1 * values[:, third : -third or None].mean():
        fault = "it is higher at the detector's edges than in the middle, like an intensity"
    else:
        return None
    return (
        f"{fault}. A sinogram must hold line integrals, -log(I/I0); import raw counts with --flat "
        "or --air."
    )


def _sample(values: NDArray) -> tuple[NDArray, int]:
    stride = max(1, min(values.shape) // 128)
    return values[::stride, ::stride].astype(np.float64), stride
