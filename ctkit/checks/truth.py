"""Whether a truth is the object that its sinogram measured.

If it is not, the baseline is far off, and every headroom too high. The comparison is between coarse
FBPs of the sinogram and of the truth's projections. Few views streak both alike, and matter outside
the grid stays outside.
"""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from ctkit.binning import shrunk
from ctkit.checks.coarse import CoarseScan
from ctkit.checks.detector import crop_doubt
from ctkit.geometry import Geometry
from ctkit.orientations import ORIENTATIONS, UPRIGHT

# A misfit is the share of the image's variance, noise aside, that the truth does not explain.
_NEGLIGIBLE = 0.004
_STRICT, _ROUGH = (0.08, 1.5), (0.8, 4)  # the most misfit, and the most gain
_LEFT_BY_A_REPAIR = 0.4
_LEAST_SIGNAL = 0.3  # the correlation between the halves
_LEAST_VIEWS, _LEAST_PIXELS = 4, 100
_MOST_RIVALS = 32


def truth_doubt(
    geometry: Geometry,
    sinograms: NDArray,
    truths: NDArray,
    others: Callable[[int], Iterable[NDArray]],
) -> str | None:
    """`others(count)` gives up to so many truths of the file, in case they are out of order."""
    if geometry.views < _LEAST_VIEWS or (scan := CoarseScan(geometry)).mask.sum() < _LEAST_PIXELS:
        return None
    measured, small = scan.measured(sinograms), shrunk(truths, len(scan.mask))
    first, second = _centred(measured)
    if not np.vdot(first, second) > _LEAST_SIGNAL * np.linalg.norm(first) * np.linalg.norm(second):
        return None
    misfit, gain = _misfit(measured, scan.expected(small))
    if misfit > _NEGLIGIBLE:
        repairs = dict(_repairs(scan, geometry, sinograms, measured, small, others))
        least = min(repairs.values())
        if least < min(_LEFT_BY_A_REPAIR * misfit, _STRICT[0]):
            # Several may fit, and the likeliest comes first.
            cause = next(words for words, left in repairs.items() if left <= 1.2 * least + 1e-3)
            return _sentence(cause)
    # Matter outside the grid streaks into it, and starved rays, which all have one value, read low.
    is_starved = np.mean(sinograms >= 0.999 * sinograms.max()) > 0.01
    is_rough = is_starved or any(crop_doubt(geometry, each) for each in sinograms)
    most_misfit, most_gain = _ROUGH if is_rough else _STRICT
    if misfit > most_misfit:
        return _sentence(
            f"it leaves {min(misfit, 1):.0%} of the FBP unexplained. Check the pairing, the units "
            "and the angles; 'ctkit calibrate' fits the geometry."
        )
    if not 1 / most_gain < gain < most_gain:
        return _sentence(
            f"its contrast is {1 / gain:.3g} times that of the FBP. Check its units and the "
            "geometry's lengths."
        )
    return None


def _sentence(cause: str) -> str:
    return f"the truth does not fit the sinograms, which makes every headroom wrong: {cause}"


def _repairs(
    scan: CoarseScan,
    geometry: Geometry,
    sinograms: NDArray,
    measured: NDArray,
    truths: NDArray,
    others: Callable[[int], Iterable[NDArray]],
) -> Iterator[tuple[str, float]]:
    """Each usual mistake, and the misfit without it."""
    expected = scan.expected(truths)
    yield (
        "they fit if the bins run the other way. Import them with --axes case,view,-bin.",
        _misfit(scan.measured(sinograms[..., ::-1]), expected)[0],
    )
    back = CoarseScan(geometry.replace(angles=2 * geometry.angles[0] - geometry.angles))
    yield (
        "they fit if the scan turns the other way. Reverse the sign of the arc, or run 'ctkit "
        "calibrate'.",
        _misfit(back.measured(sinograms), back.expected(truths))[0],
    )
    for fault, undo in ORIENTATIONS.items():
        if fault != UPRIGHT:
            words = f"it is {fault}. Import it with other --truth-axes."
            yield words, _misfit(measured, scan.expected(undo(truths)))[0]
    rivals = scan.expected(
        np.array([shrunk(each, len(scan.mask)) for each in others(_MOST_RIVALS)])
    )
    own, theirs = _centred(measured).sum(axis=0), _centred(rivals).sum(axis=0)
    best = (own @ theirs.T / (np.linalg.norm(theirs, axis=1) + 1e-300)).argmax(axis=1)
    yield (
        "other cases' truths fit better. Check their order, or give both sides the same ids.",
        _misfit(measured, rivals[:, best])[0],
    )


def _centred(images: NDArray) -> NDArray:
    return images - images.mean(axis=-1, keepdims=True)


def _misfit(measured: NDArray, expected: NDArray) -> tuple[float, float]:
    """With the gain. Products of one half with the other hold no noise on average."""
    measured, expected = _centred(measured), _centred(expected)
    gain = max(float(np.vdot(measured, expected) / (np.vdot(expected, expected) + 1e-300)), 0.0)
    left = measured - gain * expected
    return abs(float(np.vdot(*left) / (np.vdot(*measured) + 1e-300))), gain
