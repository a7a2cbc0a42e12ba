"""How much of a measured ray's noise reaches the image, after interpolation has spread it.

Interpolation lowers each ray's own variance, but makes neighbours alike, and FBP adds them up
again. Independent noise of that lowered variance would leave an image too clean. So the photon
count of a rebinned ray is the one whose independent noise is as strong in the Hann FBP.
"""

import math

import numpy as np
from numpy.typing import NDArray
from scipy import sparse, special

from ctkit.geometry import Geometry
from ctkit.projector.cpu.jit import kernel
from ctkit.projector.filters import FILTERS

_BODY_RADIUS_MM = 150
_LAGS = 8


def noise_gain(matrix: sparse.csr_array, geometry: Geometry) -> NDArray:
    """For each column of the interpolation: its noise power in the image, over its sum."""
    by_ray = matrix.T.tocsr()
    views, bins = np.divmod(by_ray.indices, geometry.bins)
    return _gains(by_ray.indptr, views, bins, by_ray.data, _likeness(geometry), geometry.views)


def _likeness(geometry: Geometry) -> NDArray:
    """(views apart, bins apart): the correlation of two rays' traces in the image of a body."""
    frequency = np.linspace(1e-6, 2, 1000)  # cycles a bin; back-projection aliases past 1/2
    taps = np.arange(-64, 65)
    response = np.cos(2 * math.pi * np.outer(frequency, taps)) @ FILTERS["hann"](taps)
    power = (response * np.sinc(frequency) ** 2) ** 2
    # From one view to the next, a pixel's ray slides by its depth times the angle between them.
    bin_mm = geometry.bin_mm * geometry.source_to_center_mm / geometry.source_to_detector_mm
    slide = _BODY_RADIUS_MM * 2 * math.pi / geometry.views / bin_mm
    phase = 2 * math.pi * np.outer(np.arange(_LAGS), frequency)
    most = np.maximum(slide * phase, 1e-9)
    over_the_disc = 2 * special.j1(most) / most
    return (over_the_disc * power) @ np.cos(phase).T / power.sum()


@kernel
def _gains(
    starts: NDArray, views: NDArray, bins: NDArray, weights: NDArray, alike: NDArray, turn: int
) -> NDArray:
    gains = np.zeros(len(starts) - 1, np.float32)
    for ray in range(len(gains)):
        total, power = 1e-20, 0.0
        for a in range(starts[ray], starts[ray + 1]):
            total += weights[a]
            for b in range(starts[ray], starts[ray + 1]):
                apart = abs(views[a] - views[b])
                apart, aside = min(apart, turn - apart), abs(bins[a] - bins[b])
                if max(apart, aside) < len(alike):
                    power += weights[a] * weights[b] * alike[apart, aside]
        gains[ray] = power / total
    return gains
