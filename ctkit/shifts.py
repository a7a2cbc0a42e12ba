"""How far images lie from their truths, from where the truths' edges meet them best."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray


def edges_of(truth: NDArray, mask: NDArray, margin: int = 1) -> NDArray:
    """The truth's negative Laplacian, as far as it lies `margin` pixels inside the mask.

    The mask's own edge never moves, and so would pull every shift towards 0.
    """
    inside = np.zeros_like(mask)
    inside[margin:-margin, margin:-margin] = True
    for corner in ((margin, margin), (margin, -margin), (-margin, margin), (-margin, -margin)):
        inside &= np.roll(mask, corner, (0, 1))
    neighbours = sum(np.roll(truth, step, axis) for step in (1, -1) for axis in (0, 1))
    return (4 * truth - neighbours) * inside


def find_shift(
    images: Iterable[NDArray], edges: Iterable[NDArray], reach: int
) -> tuple[float, float]:
    """How far the images lie down and to the right, in pixels. It is 0 at `reach` or beyond."""
    spectrum = np.zeros(())
    for image, own in zip(images, edges, strict=True):
        spectrum = spectrum + np.fft.rfft2(image) * np.fft.rfft2(own).conj()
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
