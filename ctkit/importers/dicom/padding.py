"""From a slice's stored values to Hounsfield units, with its padding as air."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from ctkit.units import AIR_HU

MOST_IN_AIR_HU = -800

_CORNERS = [0, 0, -1, -1], [0, -1, 0, -1]
_BEYOND_ALL_BUT_METAL_HU = 10_000
_BEYOND_SOFT_TISSUE_HU = 500
_SIGN = 2**15


def in_hounsfield_units(
    stored: NDArray, slope: float, intercept: float, padding: int | None
) -> NDArray:
    if _has_lost_its_sign(stored, slope, intercept):
        stored = stored.astype(np.int16)
    values = stored.astype(np.float64) * slope + intercept
    if padding is not None:
        # The tag is often written with the wrong sign, so its bits are what counts.
        stated = np.array(padding).astype(stored.dtype)
        if float(stated) * slope + intercept > AIR_HU:
            values[_reaching_a_corner(stored == stated)] = AIR_HU
    if _has_padding_like_bone(values):
        values[_reaching_a_corner(values == values[0, 0])] = AIR_HU
    return values


def _has_lost_its_sign(stored: NDArray, slope: float, intercept: float) -> bool:
    """Negative values that are saved as unsigned wrap around, to just below 65536."""
    if stored.dtype.str[1:] != "u2" or _SIGN * slope + intercept < _BEYOND_ALL_BUT_METAL_HU:
        return False
    if not (is_high := stored >= _SIGN).any():
        return False
    # Metal reaches such values too, but not in a corner, and only through those in between.
    is_between = (stored >= _SIGN // 4) & (stored < 2 * _SIGN - _SIGN // 4)
    return bool(is_high[_CORNERS].any() or not is_between.any())


def _has_padding_like_bone(values: NDArray) -> bool:
    """As when it wrapped within 12 bits. No body fills all corners alike, with air between."""
    corners = values[_CORNERS]
    if corners[0] < _BEYOND_SOFT_TISSUE_HU or np.ptp(corners):
        return False
    return bool(values.min() < MOST_IN_AIR_HU)


def _reaching_a_corner(mask: NDArray) -> NDArray:
    """Tissue may have the padding's value too; only what joins a corner is padding."""
    labels, _ = ndimage.label(mask)
    return mask & np.isin(labels, labels[_CORNERS])
