"""Thresholding an image, and comparing the result with a binary truth."""

import contextlib
import math

import numpy as np
from numpy.typing import NDArray

from ctkit.errors import UsageError

OTSU = "otsu"
Threshold = str | float
"""OTSU, or a value in 1/mm."""

_LEVELS = 256
_EDGE = 2  # pixels: resampling mixes the two values this near to an outline
_NEAR = 0.1  # of the top value
_MOST_BETWEEN = 0.1  # of the matter


def checked_threshold(given: Threshold) -> Threshold:
    if str(given).strip().lower() == OTSU:
        return OTSU
    with contextlib.suppress(ValueError):
        if 0 <= float(given) < math.inf:
            return float(given)
    raise UsageError(f"--segment cannot be '{given}'. Give otsu, or a threshold in 1/mm from 0 up.")


def otsu(image: NDArray) -> float:
    """The level that best splits a histogram in two (Otsu, IEEE Trans. SMC 9(1), 1979)."""
    image = image.astype(np.float64)
    if image.min() == image.max():
        return float(image.max())
    counts, edges = np.histogram(image, _LEVELS)
    levels = (edges[:-1] + edges[1:]) / 2
    sizes, sums = np.cumsum(counts).astype(float), np.cumsum(counts * levels)
    below, above = sizes[:-1], sizes[-1] - sizes[:-1]
    gap = sums[:-1] / below - (sums[-1] - sums[:-1]) / above
    return float(levels[np.argmax(below * above * gap**2)])


def segmented(image: NDArray, threshold: Threshold) -> NDArray:
    return image > (otsu(image) if threshold == OTSU else threshold)


def matter_in(truth: NDArray) -> NDArray:
    """A binary truth on another grid has shares at its edges, which count from one half."""
    return truth > truth.max() / 2


def is_binary(truth: NDArray) -> bool:
    """Whether it holds only 0 and one other value, away from its outlines."""
    from scipy.ndimage import maximum_filter, minimum_filter  # slow to load

    is_empty, is_full = truth <= _NEAR * truth.max(), truth >= (1 - _NEAR) * truth.max()
    lowest, highest = (near(truth, 2 * _EDGE + 1) for near in (minimum_filter, maximum_filter))
    is_at_outline = highest - lowest > truth.max() / 2
    between = ~(is_empty | is_full | is_at_outline)
    return bool(between.sum() <= _MOST_BETWEEN * (~is_empty).sum())


def overlap(found: NDArray, true: NDArray) -> dict[str, float]:
    """Matthews's correlation, 0 where it is undefined, and Dice's, 1 if both are empty."""
    both, own, real = (int(np.count_nonzero(each)) for each in (found & true, found, true))
    spread = own * real * (true.size - own) * (true.size - real)
    return {
        "mcc": (true.size * both - own * real) / math.sqrt(spread) if spread else 0.0,
        "dice": 2 * both / (own + real) if own + real else 1.0,
    }
