"""What happens to the intensity between the object and the stored (view, bin) line integrals."""

import math

import numpy as np
from numpy.typing import NDArray

_SIGMA_PER_FWHM = 1 / math.sqrt(8 * math.log(2))
_SCATTER_SPREAD = 0.25  # σ, as a share of the detector's width


def with_scatter(sinogram: NDArray, ratio: float, views: int | None = None) -> NDArray:
    """p - log(1 + S/P). S is a wide blur of p exp(-p) (Ohnesorge et al., Eur. Radiol. 9(3), 1999).

    It is scaled so that S/P on each view's darkest ray is `ratio`, on average over the first
    `views`, or all.
    """
    from scipy import fft  # slow to load

    primary, bins = np.exp(-sinogram), sinogram.shape[1]
    kernel = np.exp(-0.5 * (np.arange(1 - bins, bins) / (_SCATTER_SPREAD * bins)) ** 2)
    length = fft.next_fast_len(2 * bins - 1)
    spectrum = fft.rfft(np.maximum(sinogram, 0) * primary, length) * fft.rfft(kernel, length)
    share = np.maximum(fft.irfft(spectrum, length)[:, bins - 1 : 2 * bins - 1], 0) / primary
    darkest = np.take_along_axis(share, sinogram.argmax(axis=1)[:, None], axis=1)[:views].mean()
    return sinogram - np.log1p(share * (ratio / darkest)) if darkest else sinogram


def with_blur(sinogram: NDArray, fwhm_bins: float) -> NDArray:
    """The intensity spreads to neighbouring bins, as light does in a scintillator.

    The kernel is the discrete Gaussian (Lindeberg, IEEE Trans. PAMI 12(3), 1990). Unlike a sampled
    one, it has the right variance when it is narrower than a bin.
    """
    from scipy import ndimage, special

    sigma = fwhm_bins * _SIGMA_PER_FWHM
    reach = math.ceil(5 * sigma) + 3
    kernel = special.ive(np.arange(-reach, reach + 1), sigma**2)
    return -np.log(ndimage.convolve1d(np.exp(-sinogram), kernel / kernel.sum(), mode="nearest"))


def with_gain_errors(sinogram: NDArray, spread: float, random: np.random.Generator) -> NDArray:
    """Each channel's intensity is off by one log-normal factor in all views."""
    return sinogram - spread * random.standard_normal(sinogram.shape[1])


def with_dead_channels(
    sinogram: NDArray, count: int, random: np.random.Generator, mend: bool
) -> NDArray:
    """Dead channels hold 0, or, if mended, the straight line between their live neighbours."""
    channels = random.permutation(sinogram.shape[1])
    dead, live = channels[:count], np.sort(channels[count:])
    result = sinogram.copy()
    result[:, dead] = [np.interp(dead, live, view[live]) for view in sinogram] if mend else 0
    return result
