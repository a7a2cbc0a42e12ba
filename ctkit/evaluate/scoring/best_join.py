"""Ways to pair images with cases, and asking the images where the files allow more than one."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ctkit.binning import spread_over
from ctkit.errors import CtkitError
from ctkit.evaluate.scoring.case import Case
from ctkit.evaluate.scoring.places import Place, Places
from ctkit.evaluate.scoring.thumbnails import pattern_of

_SAMPLES = 8
_MOST_MISFIT_LEFT = 0.9
_LEAST_SHARE_BETTER = 0.75
_LEAST_LIKENESS = 0.5  # a correlation: below it, an image does not show its case at all
_ROUNDING = 1e-6


class Join(NamedTuple):
    how: str
    places: Places


def likeliest(first: Join, rivals: Sequence[Join]) -> tuple[Join, list[Join]]:
    """The `first`, unless the images clearly follow a rival; and those that fit a little better."""
    best, a_little_better = first, list[Join]()
    for rival in rivals:
        own, other = _misfits(best.places, rival.places)
        if _is_clearly_less(other, own):
            best, a_little_better = rival, []
        elif _shows_the_cases(other) and other.mean() + _ROUNDING < own.mean():
            a_little_better.append(rival)
    return best, a_little_better


def _misfits(one: Places, other: Places) -> np.ndarray:
    """(join, case): how badly the images fit their truths, on a few cases where they differ."""
    differing = [case for case in one if case.has_truth and other.get(case, one[case]) != one[case]]
    pairs = [
        (_misfit(one[case], case), _misfit(other[case], case))
        for case in spread_over(differing, _SAMPLES)
    ]
    return np.reshape(pairs, (-1, 2)).T


def _misfit(place: Place, case: Case) -> float:
    try:
        image = place.image(case)
    except CtkitError:
        return 1.0  # it is named when the entry is scored
    return 1 - float(np.vdot(pattern_of(image, case.mask), pattern_of(case.truth(), case.mask)))


def _shows_the_cases(misfits: np.ndarray) -> bool:
    return bool(misfits.size and np.median(misfits) < 1 - _LEAST_LIKENESS)


def _is_clearly_less(misfits: np.ndarray, others: np.ndarray) -> bool:
    if not _shows_the_cases(misfits):
        return False
    gains = others - misfits - _ROUNDING
    is_far_less = gains.mean() > (1 - _MOST_MISFIT_LEFT) * others.mean()
    # Noise adds the same to both, so a noisy entry wins only narrowly, but steadily.
    is_steady = gains.size == _SAMPLES and gains.mean() > 2 * gains.std() / math.sqrt(_SAMPLES)
    return bool((is_far_less or is_steady) and (gains > 0).mean() >= _LEAST_SHARE_BETTER)
