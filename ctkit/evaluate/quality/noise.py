"""The noise power spectrum, from the differences between repeated images (AAPM TG-233)."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Spectrum(NamedTuple):
    """The radial average, in HU² mm², at frequencies in 1/mm up to Nyquist's."""

    frequency: NDArray
    power: NDArray

    @property
    def mean(self) -> float:
        return float(np.average(self.frequency, weights=self.power))

    @property
    def peak(self) -> float:
        """Of the spectrum smoothed by about a tenth of its range, or noise would choose it."""
        fine = np.linspace(0, self.frequency[-1], 201)
        weights = np.exp(-0.5 * ((fine[:, None] - self.frequency) / (0.04 * fine[-1])) ** 2)
        return float(fine[(weights @ self.power / weights.sum(axis=1)).argmax()])

    def at(self, frequency: NDArray) -> NDArray:
        return np.interp(frequency, self.frequency, self.power)


def noise_sd(patches: NDArray) -> float:
    return float(np.sqrt(patches.var(axis=0, ddof=1, dtype=np.float64).mean()))


def power_spectrum(patches: NDArray, pixel_mm: float) -> NDArray:
    """In two dimensions, in the order of the FFT. Its integral is the variance."""
    mean, total = patches.mean(axis=0, dtype=np.float64), np.zeros(patches.shape[1:])
    for patch in patches:
        total += np.abs(np.fft.fft2(patch - mean)) ** 2
    return total * pixel_mm**2 / mean.size / (len(patches) - 1)


def radial_spectrum(patches: NDArray, pixel_mm: float) -> Spectrum:
    power, side = power_spectrum(patches, pixel_mm).ravel(), patches.shape[-1]
    steps = np.fft.fftfreq(side, 1 / side)
    radius = np.hypot(steps[:, None], steps).ravel()
    rings = radius.round().astype(int)
    frequency, mean = (np.bincount(rings, x) / np.bincount(rings) for x in (radius, power))
    return Spectrum(frequency[: side // 2 + 1] / (side * pixel_mm), mean[: side // 2 + 1])
