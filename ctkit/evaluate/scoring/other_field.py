"""Whether a baseline shows another field than the truth, where no header says so.

A baseline may be noisy, blurred or streaked, but it keeps each edge in its place. So if a zoom,
a turn and a shift explain most of its error, it was not made on the truth's grid.
"""

import numpy as np
from numpy.typing import NDArray

from ctkit.binning import shrunk, spread_over
from ctkit.evaluate.scoring.case import Case
from ctkit.evaluate.scoring.entry_images import EntryImages
from ctkit.evaluate.scoring.reference import Reference

_SAMPLES = 3
_SIDE = 128
_BLURS = (0.012, 0.05)  # of the side: an edge can be followed over about this distance
_LEAST_EXPLAINED = 0.75
_LEAST_MOVE = 0.75  # pixels, at the edges of the image; clipping moves an outline by less
_LEAST_LIKENESS = 0.25  # of thumbnails: an FBP of 90 degrees has 0.7


def other_field(images: EntryImages, reference: Reference) -> str:
    """How the images' field differs from the truth's, in words. It is empty if it does not."""
    own, true = images.thumbnails, reference.thumbnails
    cases = [case for case in images.sound if true[case.id].spread]
    if not cases:
        return ""
    likeness = [np.vdot(own[case.id].pattern, true[case.id].pattern) for case in cases]
    if np.median(likeness) < _LEAST_LIKENESS:
        return "of other objects"
    sample = spread_over(cases, _SAMPLES)
    for blur in _BLURS:
        if all(_is_displaced(images.image(x), reference.truth_image(x), x, blur) for x in sample):
            return "zoomed, turned or shifted"
    return ""


def _is_displaced(image: NDArray, truth: NDArray, case: Case, blur: float) -> bool:
    """A small displacement changes an image by its gradient, so least squares find it."""
    from scipy.ndimage import gaussian_filter, laplace  # slow to load

    side = min(_SIDE, len(truth))
    own, true = (
        gaussian_filter(shrunk(np.maximum(each, 0), side).astype(float), max(1, blur * side))
        for each in (image, truth)
    )
    (down, across), (y, x) = np.gradient(true + own), np.indices(true.shape) / (side - 1) * 2 - 1
    harmless = [np.ones_like(true), true, laplace(true), laplace(laplace(true)), true * true]
    moves = [down / 2, across / 2, (y * down + x * across) / 2, (x * down - y * across) / 2]
    (_, before), (amounts, after) = _fit(harmless, own), _fit(harmless + moves, own)
    move = np.abs(amounts[-len(moves) :]).max() * len(case.mask) / side
    return bool(
        after < (1 - _LEAST_EXPLAINED) * before and move > max(_LEAST_MOVE, blur * len(truth) / 4)
    )


def _fit(terms: list[NDArray], image: NDArray) -> tuple[NDArray, float]:
    """The amount of each term, and the squared error that is left."""
    design = np.reshape(terms, (len(terms), -1)).T
    amounts = np.linalg.lstsq(design, image.ravel())[0]
    return amounts, float(np.square(design @ amounts - image.ravel()).sum())
