"""The task transfer function, from the edge of a rod (Richard et al., Med. Phys. 39(7), 2012)."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

_BIN = 0.2  # pixels
_FREQUENCIES = np.linspace(0, 1, 401)  # a round edge samples beyond Nyquist's 0.5 a pixel
_LEAST_REACH, _REACH_IN_PERIODS = 4, 1.2


class Transfer(NamedTuple):
    """Frequencies are in 1/pixel."""

    frequency: NDArray
    value: NDArray

    def at(self, frequency: NDArray) -> NDArray:
        return np.interp(frequency, self.frequency, self.value)

    def falls_to(self, level: float) -> float | None:
        if not (below := self.value < level).any():
            return None
        at = int(below.argmax())
        pair = [at, at - 1]
        return float(np.interp(level, self.value[pair], self.frequency[pair]))


def refined_centre(image: NDArray, centre: NDArray, radius: float) -> NDArray:
    """The centroid of a rod, on a background of 0. An error here would pass for blur."""
    places = np.indices(image.shape)
    for _ in range(3):
        distance = np.hypot(*(places - centre[:, None, None]))
        weights = image * np.clip(1.3 * radius + 2 - distance, 0, 1)
        centre = (places * weights).sum(axis=(1, 2)) / weights.sum()
    return centre


def movement(images: NDArray, is_near: NDArray) -> float:
    """How far the rod strays among the images, in pixels, beyond what their noise would feign.

    A small shift adds a multiple of the mean image's gradient.
    """
    mean = images.mean(axis=0, dtype=np.float64)
    slopes = np.stack([each[is_near] for each in np.gradient(mean)], axis=1)
    changes = (images[:, is_near] - mean[is_near]).T
    changes -= changes.mean(axis=0)
    shifts = np.linalg.lstsq(slopes, changes, rcond=None)[0]
    # Neighbouring pixels share noise, which may triple the error.
    error = 3 * (changes - slopes @ shifts).std() / np.linalg.norm(slopes[:, 0])
    return float(shifts.std(axis=1).max() - error)


def shown_radius(shares: NDArray, distance: NDArray, radius: float) -> float:
    """The radius up to which the pixels, given as `shares` of the rod's contrast, exceed a half."""
    is_near = distance < 1.5 * radius
    order = np.argsort(distance[is_near])
    return float(distance[is_near][order][np.cumsum(shares[is_near][order] - 0.5).argmax()])


def transfer_function(image: NDArray, distance: NDArray, radius: float) -> Transfer:
    """`distance` is that of each pixel from the rod's centre, and NaN for those to leave out."""
    near = np.abs(distance - radius) < radius
    bins = (distance[near] / _BIN).astype(int)
    counts = np.bincount(bins)
    filled = counts > 0
    place, profile = (
        np.bincount(bins, x[near])[filled] / counts[filled] for x in (distance, image)
    )
    steps, between = np.diff(profile), (place[1:] + place[:-1]) / 2 - radius

    def within(reach: float) -> Transfer:
        taper = np.sin(np.pi / 2 * np.clip(2 - 2 * np.abs(between) / reach, 0, 1)) ** 2
        waves = np.exp(-2j * np.pi * np.outer(_FREQUENCIES, between))
        # A step stands for the whole gap between two bins.
        spectrum = np.abs(
            (waves * np.sinc(np.outer(_FREQUENCIES, np.diff(place)))) @ (steps * taper)
        )
        # Undo the blur of that gap, of the bins and of the differences.
        spectrum /= np.sinc(_BIN * _FREQUENCIES) ** 3
        return Transfer(_FREQUENCIES, spectrum / max(spectrum[0], 1e-300))

    # Far from the edge there is only noise, so the window shrinks to the blur that it finds.
    half = within(radius).falls_to(0.5) or 1
    return within(min(radius, max(_LEAST_REACH, _REACH_IN_PERIODS / half)))
