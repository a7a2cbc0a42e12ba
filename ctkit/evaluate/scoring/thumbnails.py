"""Quick comparisons that ignore gain and offset: for joining and diagnosis, never for scores."""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ctkit.orientations import ORIENTATIONS
from ctkit.projector.cpu.jit import bare_kernel, checked

_SIDE = 16


class Thumbnail(NamedTuple):
    """16 x 16 block means, in which noise and streaks have averaged out."""

    pattern: NDArray
    """Less the image's mean, and of unit norm: the sum of a product of two is their correlation."""
    mean: float
    spread: float


def thumbnail(image: NDArray, mask: NDArray) -> Thumbnail:
    shares = _block_shares(len(mask))
    image, mask = checked(image, mask)
    mean, bands = np.float32(_mean(image, mask)), np.zeros(shares.shape, np.float32)
    _add_centred_bands(image, mask, mean, shares, bands)
    with np.errstate(all="ignore"):
        pattern, spread = _unit(bands @ shares.T)
    return Thumbnail(pattern, float(mean), spread)


def pattern_of(image: NDArray, mask: NDArray) -> NDArray:
    """As a thumbnail's pattern, but at full size."""
    with np.errstate(all="ignore"):
        centred = np.where(mask, image - np.float32(_mean(*checked(image, mask))), 0)
        return _unit(centred.astype(np.float32, copy=False))[0]


def correlations(patterns: NDArray, others: NDArray) -> NDArray:
    """Of every pattern in one stack with every pattern in another."""
    return patterns.reshape(len(patterns), -1) @ others.reshape(len(others), -1).T


def best_orientation(patterns: NDArray, others: NDArray) -> str:
    """The orientation in which each pattern is most like any of the others."""

    def likeness(fault: str) -> float:
        return correlations(ORIENTATIONS[fault](patterns), others).max(axis=1).sum()

    return max(ORIENTATIONS, key=likeness)


def _mean(image: NDArray, mask: NDArray) -> float:
    sums = np.zeros(mask.shape[1])
    _add_rows(image, mask, sums)
    with np.errstate(all="ignore"):
        return sums.sum() / np.count_nonzero(mask)


@bare_kernel
def _add_rows(image: NDArray, mask: NDArray, sums: NDArray) -> None:
    for row in range(len(mask)):
        for column in range(len(sums)):
            value = image[row, column]
            sums[column] += value if mask[row, column] else 0.0


@bare_kernel
def _add_centred_bands(
    image: NDArray, mask: NDArray, mean: float, shares: NDArray, bands: NDArray
) -> None:
    """`shares @ image`, for the image less its mean in the mask, and 0 outside."""
    for band in range(len(shares)):
        for row in range(len(image)):
            share = shares[band, row]
            if share != 0:
                for column in range(bands.shape[1]):
                    value = share * (image[row, column] - mean)
                    bands[band, column] += value if mask[row, column] else np.float32(0)


def _unit(array: NDArray) -> tuple[NDArray, float]:
    """A flat image, or one that overflows, becomes 0 and so is like nothing."""
    with np.errstate(all="ignore"):
        norm = float(np.linalg.norm(array))
    return (array / norm, norm) if 0 < norm < np.inf else (np.zeros_like(array), 0.0)


@cache
def _block_shares(size: int) -> NDArray:
    """The part of each pixel that lies in each block. Blocks mirror exactly, at any size."""
    edges = np.linspace(0, size, _SIDE + 1)[:, None]
    return np.diff(np.clip(edges - np.arange(size), 0, 1), axis=0).astype(np.float32)
