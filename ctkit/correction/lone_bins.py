"""Bins that stand out from their neighbours, where no object can be the cause.

A wire stands out too. But it moves on to the next bins, or it lies on the axis; and whatever is
centred shows on both sides of the axis.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy import ndimage

from ctkit.geometry import Geometry

_WIDEST = 3  # bins in a row
_FLANK = 3  # bins on either side, through which a parabola is laid
_CLEAR = 4.0  # times the scatter of the flanks about it
_NEARBY = 3  # bins
_ALONE = 4  # times as often as any bin nearby


def lone_bins(views: NDArray, geometry: Geometry, faintest: float, times: float) -> NDArray:
    """A mask of the bins that stand out by more than `faintest`, in at least so many `views`."""
    lone = np.zeros(geometry.bins, bool)
    for width in range(1, _WIDEST + 1):
        height, scatter = _above_the_flanks(views, width)
        is_clear = height > _CLEAR * scatter + faintest
        counts = is_clear.sum(axis=0)
        for first in np.flatnonzero(counts >= times):
            nearby = np.delete(counts, first)[max(first - _NEARBY, 0) : first + _NEARBY]
            if counts[first] < _ALONE * nearby.max():
                continue
            opposite = round(geometry.bins - width - first - 2 * geometry.bin_offset)
            there = height[:, max(opposite - 1, 0) : max(opposite + 2, 0)]
            own = np.median(height[is_clear[:, first], first])
            if (there > own / 4).any(axis=1).sum() < 0.75 * counts[first]:
                lone[first : first + width] = True
    return lone


def _above_the_flanks(views: NDArray, width: int) -> tuple[NDArray, NDArray]:
    """For the `width` bins from each on: the least that one is off, and the flanks' scatter."""
    places = np.arange(width + 2 * _FLANK)
    is_flank = (places < _FLANK) | (places >= _FLANK + width)
    powers = np.vander(places, 3)
    leaving = np.eye(len(places))
    leaving[:, is_flank] -= powers @ np.linalg.pinv(powers[is_flank])
    padded = np.pad(views, [(0, 0), (_FLANK, _FLANK + width - 1)], "reflect")
    left = sliding_window_view(padded, len(places), axis=1) @ leaving.T
    variance = np.square(left[..., is_flank]).sum(axis=-1) / (2 * _FLANK - 3)
    # Six bins alone may agree by chance, so the views before and after count too.
    variance = np.maximum(variance, ndimage.uniform_filter1d(variance, 5, axis=0))
    return np.abs(left[..., ~is_flank]).min(axis=-1), np.sqrt(variance)
