"""The shift between images, from the peak of their cross-correlation."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray


def find_shift(
    images: Iterable[NDArray], references: Iterable[NDArray], reach: int
) -> tuple[float, float]:
    """How many pixels the images lie below and right of their references. 0 from `reach` on."""
    spectrum: NDArray = np.zeros(())
    for image, reference in zip(images, references, strict=True):
        spectrum = spectrum + np.fft.rfft2(image) * np.fft.rfft2(reference).conj()
    overlap, shifts = np.fft.irfft2(spectrum, image.shape), np.arange(-reach, reach + 1)
    overlap = overlap.take(shifts, 0, mode="wrap").take(shifts, 1, mode="wrap")
    row, column = map(int, np.unravel_index(overlap.argmax(), overlap.shape))
    if not (0 < row < 2 * reach and 0 < column < 2 * reach):
        return 0, 0
    return _peak(overlap[:, column], row) - reach, _peak(overlap[row], column) - reach


def _peak(line: NDArray, at: int) -> float:
    """The top of the parabola through the first highest value and its neighbours."""
    before, top, after = line[at - 1 : at + 2].tolist()
    return at + (after - before) / (2 * (2 * top - before - after))
