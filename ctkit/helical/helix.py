"""The path of the focal spot, fitted to the rounded angles and positions of the views."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ctkit.caveats import Check, warn
from ctkit.errors import CtkitError
from ctkit.helical.series import Series

_SAME_SPOT_MM = 0.1
_NOTABLE_MM, _INTOLERABLE_MM = 0.3, 2.0


@dataclass(frozen=True)
class FocalSpot:
    """One place of the flying focal spot. Its view i has φ = `first_angle` + i x the step."""

    first_angle: float
    angle_shift: float
    radius_shift_mm: float


@dataclass(frozen=True, kw_only=True)
class Helix:
    """View i is taken from `spots[i % len(spots)]`, with the focal centre at `z[i]`."""

    views_per_turn: int
    angle_step: float
    feed_mm: float
    z: NDArray
    spot_z: NDArray
    spots: list[FocalSpot]

    def planes(self) -> tuple[float, float]:
        """The lowest and highest z that have a whole turn around them."""
        middle = self.z[[0, -1]] + self.spot_z.mean()
        return middle.min() + self.feed_mm / 2, middle.max() - self.feed_mm / 2


def fit_helix(series: Series) -> Helix:
    views, radius = series.views, series.detector.radius_mm
    angles, index = np.unwrap(views["angle"]), np.arange(len(series.paths))
    turns = abs(angles[-1] - angles[0]) / (2 * math.pi)
    if turns <= 1:
        raise CtkitError(
            f"{series.name} covers {turns:.2f} turns, and a slice needs more than one. Fetch the "
            "whole series."
        )
    # The header's own count is not used: with a flying spot it may count pairs of views.
    per_turn = round(2 * math.pi / abs(np.polyfit(index, angles, 1)[0]))
    step = math.copysign(2 * math.pi / per_turn, angles[-1] - angles[0])
    count = _spot_count(series, per_turn)
    jumps = np.abs((angles[count:] - angles[:-count]) / step - count) > 0.5
    if jumps.any():
        before = int(jumps.argmax())
        raise CtkitError(
            f"the angle jumps between {series.paths[before]} and {series.paths[before + count]}, "
            "so views are missing or out of order. Fetch the series again."
        )
    phases = angles - step * index
    spots = [
        FocalSpot(
            *(each[k::count].mean() for each in (phases, views["spot_angle"], views["spot_radius"]))
        )
        for k in range(count)
    ]
    unevenness = phases - np.resize([spot.first_angle for spot in spots], len(index))
    field_mm = radius * math.sin(series.detector.half_fans()[0])
    _check_regular(series, unevenness * field_mm, "a whole number of even views a turn")
    line = np.polyfit(index, views["z"], 1)
    z, feed = np.polyval(line, index), abs(line[0]) * per_turn
    _check_regular(series, views["z"] - z, "a table that moves evenly")
    if feed < 0.01:
        raise CtkitError(f"{series.name} is not helical: the table stands still. Name a helix.")
    return Helix(
        views_per_turn=per_turn,
        angle_step=step,
        feed_mm=feed,
        z=z,
        spot_z=views["spot_z"],
        spots=spots,
    )


def _spot_count(series: Series, per_turn: int) -> int:
    views, radius = series.views, series.detector.radius_mm
    shifts = np.stack([radius * views["spot_angle"], views["spot_z"], views["spot_radius"]], axis=1)
    for count in (1, 2, 3, 4):
        is_off = np.abs(shifts - np.resize(shifts[:count], shifts.shape)).max(1) > _SAME_SPOT_MM
        if per_turn % count == 0 and not is_off.any():
            return count
    raise CtkitError(
        f"{series.paths[is_off.argmax()]}: the focal spot does not repeat every 1 to 4 views and "
        "every turn. Check that no view is missing."
    )


def _check_regular(series: Series, misfit_mm: NDArray, needed: str) -> None:
    worst = int(np.abs(misfit_mm).argmax())
    error = abs(misfit_mm[worst])
    fault = f"lies {error:.2g} mm off the helix that fits the series"
    if error > _INTOLERABLE_MM:
        raise CtkitError(
            f"{series.paths[worst]} {fault}. Rebinning needs one helical scan with {needed}."
        )
    if error > _NOTABLE_MM:
        cause = f"a view {fault}. Slices may be blurred by as much."
        warn(Check.HELIX, series.paths[worst], cause)
