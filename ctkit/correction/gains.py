"""Errors of gain, which add one constant to a bin in every view and so draw rings.

As in Titarenko, Withers and Yagola (Appl. Math. Lett. 23(12), 2010), they are the least constants
that make the views smooth along the detector. Here the data set all the weights, and what is far
larger than the other bins' errors counts as the object, as the wall of a centred tube does.
"""

import math

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, ndimage, sparse

from ctkit.geometry import Geometry

_BEND = np.array([1.0, -2.0, 1.0])
_FINEST, _WIDER = np.array([-1.0, 2.0, -1.0]), np.array([-1.0, -2.0, 1.0, 4.0, 1.0, -2.0, -1.0])
_MOST_WIDER = 2.5  # times the strength of the finest stripes; more may be the object
_LEAST_FOR_WIDER = 256  # bins; on fewer, the object's own detail is as narrow
_SIGMA_PER_MEDIAN = 1.4826
_ROUNDING = 1e-6
_FAINTEST = 1e-4
_LEAST_OVERLAP = 32  # bins
_CHANCE = 8.0  # over the root of the bins: by how much two halves of a sound scan may seem to agree
_NOISE_SHARE = 0.1  # the bends of noise are large, but cancel over several bins
_PASSING_SHARE = 3.0
_ROUNDS = 8


def gain_spread(views: NDArray, geometry: Geometry) -> float:
    """The errors' standard deviation; 0 unless the views, in their order, show that there are any.

    The errors last through the scan, unlike noise and the object's fine detail. And they differ
    on the two sides of the axis, unlike the shadow of a centred object.
    """
    (early, early_variance), (late, late_variance) = map(_steady_bends, np.array_split(views, 2))
    shared, apart = (early + late) / 2, (early - late) / 2
    noise = np.sqrt(early_variance + late_variance)
    chance = 1 + _CHANCE / math.sqrt(geometry.bins)

    def spread_in(band: NDArray) -> float:
        both, either = np.convolve(shared, band, "same"), np.convolve(apart, band, "same")
        if _usual(both / noise) <= chance * _usual(either / noise):
            return 0.0
        lasting = math.sqrt(max(_usual(both) ** 2 - _usual(either) ** 2, 0))
        of_unit_errors = float(np.linalg.norm(np.convolve(_BEND, band)))
        return min(lasting, _uneven(both, geometry)) / of_unit_errors

    if (finest := spread_in(_FINEST)) < _FAINTEST:
        return 0.0
    if geometry.bins < _LEAST_FOR_WIDER:
        return finest
    return min(max(finest, spread_in(_WIDER)), _MOST_WIDER * finest)


def gain_errors(views: NDArray, spreads: NDArray) -> NDArray:
    """What to subtract from each bin, given how large an error each may have.

    This is least squares, reweighted: what the errors leave unexplained is the object's own bend.
    """
    errors, bins = np.zeros(len(spreads)), len(spreads)
    if not spreads.any():
        return errors
    steady, variance = _steady_bends(views)
    floor = (
        _PASSING_SHARE * _passing_detail(views)
        + _NOISE_SHARE * variance
        + (spreads.min() / 30) ** 2
    )
    bends = sparse.diags_array(_BEND, offsets=range(3), shape=(bins - 2, bins))
    scaled = bends @ sparse.diags_array(spreads)
    for _ in range(_ROUNDS):
        of_the_object = ndimage.uniform_filter1d(np.square(steady - bends @ errors), 5).clip(min=0)
        weights = 1 / (of_the_object + floor)
        normal = scaled.T @ sparse.diags_array(weights) @ scaled + sparse.eye_array(bins)
        bands = [np.pad(normal.diagonal(offset), (0, offset)) for offset in range(3)]
        errors = spreads * linalg.solveh_banded(bands, scaled.T @ (weights * steady), lower=True)
    return errors


def _passing_detail(views: NDArray) -> NDArray:
    """The variance that the object leaves in the steady bends, judged by the scan's two halves."""
    early, late = (_steady_bends(half)[0] for half in np.array_split(views, 2))
    apart = ndimage.gaussian_filter1d((early - late) / 2, 1)  # which takes out most of the noise
    return ndimage.uniform_filter1d(np.square(apart), 7).clip(min=0)


def steady_profile(views: NDArray) -> NDArray:
    """What the views have in common, but for a straight line."""
    return np.pad(_steady_bends(views)[0], (2, 0)).cumsum().cumsum()


def _steady_bends(views: NDArray) -> tuple[NDArray, NDArray]:
    """The mean second difference along the detector, and its variance.

    A view counts less where an edge passes in it.
    """
    bends = np.diff(views.astype(np.float64), 2)
    steady = np.median(bends, axis=0)
    for _ in range(2):
        unrest = ndimage.uniform_filter(np.square(bends - steady), (3, 7)).clip(min=0)
        weights = 1 / (unrest + np.quantile(unrest, 0.25, axis=0) + _ROUNDING**2)
        steady = np.average(bends, axis=0, weights=weights)
    return steady, 1 / weights.sum(axis=0)


def _usual(values: NDArray) -> float:
    """The standard deviation of most of them."""
    return _SIGMA_PER_MEDIAN * float(np.median(np.abs(values)))


def _uneven(profile: NDArray, geometry: Geometry) -> float:
    """The same, as the two sides of the axis tell it by how they differ."""
    shift = -2 * geometry.bin_offset
    mirrored = np.fft.ifft(ndimage.fourier_shift(np.fft.fft(profile[::-1]), shift)).real
    overlap = slice(max(math.ceil(shift), 0), len(profile) + min(math.floor(shift), 0))
    if len(difference := (profile - mirrored)[overlap]) < _LEAST_OVERLAP:
        return math.inf
    return _usual(difference) / math.sqrt(2)
