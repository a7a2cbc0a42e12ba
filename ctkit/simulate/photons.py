"""Photon noise and electronic noise in one sinogram."""

import numpy as np
from numpy.typing import NDArray

from ctkit.errors import CtkitError

MOST_PHOTONS = 1e18  # counts are drawn as 64-bit integers


def with_photon_noise(
    sinogram: NDArray, i0: float, random: np.random.Generator, electronic: float = 0
) -> tuple[NDArray, int]:
    """N ~ Poisson(I0 exp(-p)) + Normal(0, σ²), p' = -log(max(N, 1) / I0); and how many N < 1."""
    if np.log(i0) - sinogram.min() > np.log(MOST_PHOTONS):
        raise CtkitError(
            f"a ray would count more than {MOST_PHOTONS:g} photons. Lower --i0, or check that "
            "the sinogram holds line integrals."
        )
    counts: NDArray = random.poisson(i0 * np.exp(-sinogram.astype(np.float64)))
    if electronic:
        counts = counts + random.normal(0, electronic, counts.shape)
    return -np.log(np.maximum(counts, 1) / i0), int(np.count_nonzero(counts < 1))


def at_lower_dose(
    sinogram: NDArray,
    i0: NDArray,
    fraction: float,
    normal: NDArray,
    electronic: float = 0,
) -> tuple[NDArray, int]:
    """A noisy scan at a fraction of its dose; and how many rays fell below one photon.

    A ray that counts N has the variance 1/N + σ²/N². What it lacks of the variance at the lower
    count is added (Yu et al., J. Comput. Assist. Tomogr. 36(4), 2012), with the draws `normal`.
    """
    if fraction == 1:
        return sinogram, 0
    counts = np.maximum(i0 * np.exp(-sinogram.astype(np.float64)), 1)
    variance = (1 / fraction - 1) / counts + (1 / fraction**2 - 1) * (electronic / counts) ** 2
    noisy = sinogram + np.sqrt(variance) * normal
    one_photon = np.log(np.maximum(fraction * i0, 1))
    return np.minimum(noisy, one_photon), int(np.count_nonzero(noisy > one_photon))
