"""The axis from lines that are measured twice: the ray (θ, γ) is the ray (θ + π - 2γ, -γ).

That holds whatever the object, the spectrum and the truncation (Azevedo et al., IEEE Trans. Nucl.
Sci. 37(4), 1990). It needs half a turn, and views close enough to interpolate between.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.interpolate import CubicSpline, make_interp_spline
from scipy.ndimage import gaussian_filter1d

from ctkit.binning import Binning
from ctkit.calibration.findings import Axis
from ctkit.geometry import Geometry
from ctkit.projector.coverage import merged_views

_LEVELS = ((64, 120), (256, 360), (1024, 720))  # the most bins and views of each
_WIDEST_STEP = math.radians(31)
_LEAST_REACH = 3  # bins on each side of the axis
_LEAST_CORRELATION = 0.8
_SECTORS = _BANDS = 8
_LEAST_BLOCKS = 6


@dataclass(frozen=True)
class Match:
    """The best offset at one level, and the logarithm of the mean squared mismatch left there."""

    axis: Axis
    log_mismatch: float
    log_mismatch_error: float


def matches(sinograms: NDArray, geometry: Geometry) -> list[Match | None]:
    """One for each level, from coarse to fine; None where the two measurements do not agree."""
    found: list[Match | None] = []
    offset = None
    for bins, views in _LEVELS:
        pairs = Pairs(sinograms, geometry, bins, views)
        offset = pairs.search() if not found else offset
        found.append(match := None if offset is None else pairs.refine(offset))
        offset = match.axis.offset if match else offset
    return found


def residual(sinograms: NDArray, geometry: Geometry, level: int = -1) -> float:
    """The RMS difference between the two measurements of a line, as a share of the signal."""
    pairs = Pairs(sinograms, geometry, *_LEVELS[level])
    offset = pairs.binning.coarse_offset(geometry.bin_offset)
    if (columns := pairs.columns(abs(offset))) is None:
        return math.nan
    squares, values = pairs.compare(offset, columns)
    signal = np.square(values).sum()
    return math.sqrt(squares.sum() / signal) if signal else math.nan


class Pairs:
    """Smoothed views, and for each ray the two views between which its twin lies."""

    def __init__(self, sinograms: NDArray, geometry: Geometry, bins: int, views: int) -> None:
        self.binning = Binning(geometry.bins, math.ceil(geometry.bins / bins))
        values, angles = merged_views(self.binning(sinograms), geometry.angles, views)
        self.bins = self.binning.bins
        self.from_axis = np.arange(self.bins) - (self.bins - 1) / 2
        step = float(np.median(np.diff(angles))) if len(angles) > 2 else math.inf
        self.usable = step <= _WIDEST_STEP and self.bins > 4 * _LEAST_REACH
        if not self.usable:
            return
        pitch = geometry.bin_mm * self.binning.factor
        gamma = geometry.replace(bins=self.bins, bin_mm=pitch, bin_offset=0).fan_angles()
        twin = angles[:, None] + np.pi - 2 * gamma
        self.before, self.share, self.valid = _neighbours(angles, step, twin)
        # Detail finer than its motion from one view to the next cannot be interpolated.
        self.blur = max(1.5, step * self.bins / 8)
        smooth = gaussian_filter1d(values, self.blur, axis=-1, mode="nearest")
        self.spline = make_interp_spline(np.arange(self.bins), smooth, axis=-1)
        self.power = float(np.square(smooth).mean())
        # Both measurements of a line fall into one block, so blocks are nearly independent.
        normal = (angles[:, None] - gamma + np.where(self.from_axis < 0, np.pi, 0)) / (2 * np.pi)
        self.sector = ((normal * _SECTORS + 0.5) % _SECTORS).astype(int)

    def columns(self, largest_offset: float) -> NDArray | None:
        """The distances from the axis that the detector has on both sides, and that have twins."""
        if not self.usable or not self.power:
            return None
        reach = (self.bins - 1) / 2 - largest_offset - 2 * self.blur
        columns = np.flatnonzero(np.abs(self.from_axis) <= reach)
        return columns if reach >= _LEAST_REACH and self.valid[:, columns].any() else None

    def compare(self, offset: float, columns: NDArray) -> tuple[NDArray, NDArray]:
        """For each ray with a twin: the squared difference over all cases, and the values."""
        values = self.spline(columns - offset)
        view, column = np.nonzero(self.valid[:, columns])
        before, share = (table[view, columns[column]] for table in (self.before, self.share))
        after, opposite = (before + 1) % values.shape[1], len(columns) - 1 - column
        twin = (1 - share) * values[:, before, opposite] + share * values[:, after, opposite]
        own = values[:, view, column]
        # Interpolation lowers noise, which would favour twins that lie between two views.
        return np.square(own - twin).sum(axis=0) / (1 - share + share**2), own

    def disagreement(self, offset: float, columns: NDArray) -> float:
        """1 minus the correlation. Air agrees with air at any offset, and must not count."""
        squares, values = self.compare(offset, columns)
        air = 1e-4 * self.power * values.size
        return float((squares.sum() + air) / (2 * values.var(axis=1).mean() * values.size + air))

    def search(self) -> float | None:
        """The best of all offsets, to half a bin of this level."""
        tried = {
            offset: self.disagreement(offset, columns)
            for offset in np.arange(-self.bins, self.bins + 1) / 2
            if (columns := self.columns(abs(offset))) is not None
        }
        return self.binning.fine_offset(min(tried, key=tried.__getitem__)) if tried else None

    def refine(self, start: float) -> Match | None:
        """The nearest best offset. Its error is a bootstrap over blocks of the sinogram."""
        if not self.usable:
            return None
        offsets = self.binning.coarse_offset(start) + self.blur * np.linspace(-1, 1, 7)
        if (columns := self.columns(np.abs(offsets).max())) is None:
            return None
        view, column = np.nonzero(self.valid[:, columns])
        distance = np.abs(self.from_axis[columns[column]])
        band = (distance * _BANDS / (distance.max() + 1)).astype(int)
        _, block = np.unique(
            self.sector[view, columns[column]] * _BANDS + band, return_inverse=True
        )
        costs = np.array([np.bincount(block, self.compare(at, columns)[0]) for at in offsets])
        # A block of air says nothing, and would only make the others seem many.
        if (np.ptp(costs, axis=0) > 0.01 * np.ptp(costs, axis=0).max()).sum() < _LEAST_BLOCKS:
            return None
        blocks = costs.shape[1]
        draws = np.random.default_rng(0).multinomial(blocks, np.full(blocks, 1 / blocks), 200)
        weights = np.vstack([np.ones(blocks), draws]).T
        fine = np.linspace(offsets[0], offsets[-1], 601)
        curves = CubicSpline(offsets, costs @ weights)(fine)
        best, *others = fine[curves.argmin(axis=0)]
        if best in fine[[0, -1]] or self.disagreement(best, columns) > 1 - _LEAST_CORRELATION:
            return None
        spread = math.sqrt(np.mean(np.square(np.array(others) - best)))
        uncertainty = self.binning.factor * (3 * spread + 0.03 * self.blur)
        left = np.bincount(block, self.compare(best, columns)[0]) @ weights
        # Sampling alone leaves about this much, so two senses below it are equally good.
        logs = np.log(left / (np.bincount(block) @ weights) + 1e-6 * self.power)
        axis = Axis(self.binning.fine_offset(float(best)), uncertainty)
        return Match(axis, float(logs[0]), float(logs[1:].std()))


def _neighbours(angles: NDArray, step: float, wanted: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """For each wanted angle: a view, the next view's share in it, and whether they are near it.

    It reaches one step into a gap, since half a turn usually ends one step short of its twin.
    """
    gaps = np.diff(angles, append=angles[0] + 2 * np.pi)
    narrow = gaps <= 2.5 * step
    wanted = (wanted - angles[0]) % (2 * np.pi) + angles[0]
    before = np.searchsorted(angles, wanted, side="right") - 1
    past = wanted - angles[before]
    behind = ~narrow[before] & (past <= 1.01 * step)
    ahead = ~narrow[before] & ~behind & (gaps[before] - past <= 1.01 * step)
    past += behind * gaps[before - 1] - ahead * gaps[before]
    before = (before - behind + ahead) % len(angles)
    share = past / gaps[before]
    return before, share, narrow[before] & (np.abs(share - 0.5) < 2)
