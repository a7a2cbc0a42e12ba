"""The stripes of one sinogram, which are rings and arcs in its image."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.interpolate import make_interp_spline
from scipy.ndimage import maximum_filter1d

from ctkit.correction.gains import gain_errors, gain_spread, steady_profile
from ctkit.correction.lone_bins import lone_bins
from ctkit.geometry import Geometry
from ctkit.importers.defects import mended

LEAST_VIEWS, LEAST_BINS = 8, 32
_PARTS = 4
_LEAST_VIEWS_A_PART = 16
_FAINTEST_LONE, _FAINTEST_FAULTY = 1e-3, 0.02  # line integrals
_ANY_ERROR = 10.0
_AIR = 0.05  # of the deepest shadow
_BOLDER_IN_AIR = 4
_FAULTY_SHARE = 0.08  # of the views


@dataclass(frozen=True)
class Stripes:
    moments: NDArray
    """Two or more, in order."""
    errors: NDArray
    """(moment, bin): what to subtract."""
    faulty: NDArray
    """The bins for which no constant will do, and which are interpolated."""

    def removed(self, views: NDArray, moments: NDArray) -> NDArray:
        """Each view is corrected on its own, so these may be views that the fit has not seen."""
        views = views - make_interp_spline(self.moments, self.errors, k=1)(moments)
        return mended(views, self.faulty, blank=np.zeros(len(views), bool))


def find_stripes(sinogram: NDArray, geometry: Geometry, moments: NDArray) -> Stripes:
    """`moments` says how far the scan has come at each view."""
    order = np.argsort(moments, kind="stable")
    views, moments = sinogram[order].astype(np.float64), moments[order]
    steady = _steady_errors(views, geometry)
    times = max(LEAST_VIEWS, _FAULTY_SHARE * len(views))
    faulty = lone_bins(views - steady, geometry, _FAINTEST_FAULTY, times)
    if faulty.any():  # they have disturbed their neighbours' errors
        views = mended(views, faulty, blank=np.zeros(len(views), bool))
        steady = _steady_errors(views, geometry)
    parts = np.array_split(np.arange(len(views)), _PARTS)
    middles = np.array([moments[part].mean() for part in parts])
    if not steady.any() or len(parts[-1]) < _LEAST_VIEWS_A_PART or not np.diff(middles).all():
        return Stripes(np.arange(2), np.array([steady, steady]), faulty)
    # The errors drift if the beam does, as at a synchrotron.
    drift = []
    for part in parts:
        rest = views[part] - steady
        drift.append(gain_errors(rest, _spreads(rest, geometry)))
    return Stripes(middles, steady + np.array(drift), faulty)


def _steady_errors(views: NDArray, geometry: Geometry) -> NDArray:
    profiles = np.array([steady_profile(part) for part in np.array_split(views, _PARTS)])
    lone = lone_bins(profiles, geometry, _FAINTEST_LONE, times=_PARTS - 1)
    return gain_errors(views, np.where(lone, _ANY_ERROR, _spreads(views, geometry)))


def _spreads(views: NDArray, geometry: Geometry) -> NDArray:
    """Where a bin sees only air, there is less to mistake for a stripe."""
    levels = np.quantile(views, 0.5, axis=0)
    is_air = maximum_filter1d(levels, 5) < _AIR * levels.max()
    return gain_spread(views, geometry) * np.where(is_air, _BOLDER_IN_AIR, 1)
