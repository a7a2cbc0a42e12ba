"""What lies beyond the detector's edges."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from ctkit.helical.series import Detector

_FITTED_MM = 6.0
_HELD_CHANNELS = 4  # a centred fan overhangs the nearer edge of a detector with an offset
_NOTABLE_WATER_MM = 15
_SMOOTHED_VIEWS = 9


def truncated_share(rays: NDArray, margin: int, water: float) -> float:
    """The share of the views in which an edge of the detector is in the patient's shadow."""
    # Under a bow-tie filter the edges count few photons, so single views are noisy.
    edges = rays[:, [margin, -margin - 1]]
    edges = ndimage.uniform_filter1d(edges, _SMOOTHED_VIEWS, axis=0, mode="wrap").max(axis=1)
    return float(np.mean(edges > _NOTABLE_WATER_MM * water))


def hold_edges(rays: NDArray, margin: int, channels: int = _HELD_CHANNELS) -> None:
    """Repeat the outermost channels into the margins."""
    for side in (rays, rays[:, ::-1]):
        side[:, max(margin - channels, 0) : margin] = side[:, margin, None]


def extrapolate(
    rays: NDArray, margin: int, detector: Detector, water: float, reach_mm: float
) -> None:
    """Fill the margins with the water cylinder that meets each view in value and slope.

    After Hsieh et al. 2004, Med. Phys. 31:2385. The square of a cylinder's shadow is a parabola
    in the rays' distance from the axis. Where it would pass `reach_mm`, it is made steeper.
    """
    passing = detector.radius_mm * np.sin(detector.fan_angles(margin))
    for side, distance in ((rays, -passing), (rays[:, ::-1], passing[::-1])):
        outward = distance - distance[margin]
        fitted = margin + max(3, int(np.count_nonzero(outward[margin:] > -_FITTED_MM)))
        near, beyond = outward[margin:fitted], outward[:margin]
        curvature = 4 * water**2
        straightened = np.maximum(side[:, margin:fitted], 0) ** 2 + curvature * near**2
        slope, square = np.polyfit(near, straightened.T, 1)[:, :, None]
        square, room = np.maximum(square, 0), reach_mm - distance[margin]
        slope = np.minimum(slope, np.minimum(curvature * room - square / room, 0))
        side[:, :margin] = np.sqrt(np.maximum(square + slope * beyond - curvature * beyond**2, 0))
