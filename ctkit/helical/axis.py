"""The channel on which the rotation axis falls: what the header means, and what the views show.

GE counts the central channel (7031,1033) from the detector's other end, and from 0, as the authors
of PyTomography found on the Mayo Clinic's scans.
"""

import logging
from dataclasses import replace

import numpy as np

from ctkit.calibration.conjugates import matches
from ctkit.caveats import Check, refuse, warn
from ctkit.errors import UsageError
from ctkit.helical import truncation
from ctkit.helical.fan import Resampler, fan_geometry
from ctkit.helical.helix import Helix
from ctkit.helical.orientation import Orientation
from ctkit.helical.series import Series
from ctkit.helical.slabs import Slabs

log = logging.getLogger(__name__)

_SLICE_MM = 3.0
# In channels, beyond the fit's own uncertainty.
_PERHAPS_OFF, _SURELY_OFF = 0.25, 0.5


def settle_central_channel(series: Series, helix: Helix, given: float | None) -> None:
    """Set the central channel of the series' detector. `given` counts from 1.

    Files may not name their maker, so where the views show the other way of counting, it is taken.
    """
    channels, stated = series.detector.channels, series.detector.central_channel + 1
    if given is not None and not 1 < given < channels:
        raise UsageError(f"--central-channel must lie between 1 and {channels}, not {given:g}.")
    central, other = stated, channels - stated
    if series.manufacturer.upper().split()[:1] == ["GE"]:
        central, other = other, central
    if given is not None:
        central = other = given
    if fit := _fitted(series, helix):
        shown, uncertainty = fit
        if abs(shown - other) < uncertainty + _PERHAPS_OFF < abs(shown - central):
            log.info(f"the views show that the central channel is {other:g}, not {central:g}.")
            central = other
        cause = (
            f"its central channel is taken to be {central:g}, but opposite rays agree best with "
            f"{shown:.2f} ± {uncertainty:.2f}. A wrong one blurs every edge. Give 'ctkit rebin "
            f"--central-channel {shown:.2f}'."
        )
        if abs(shown - central) > uncertainty + _SURELY_OFF:
            refuse(Check.AXIS, series.name, cause)
        elif abs(shown - central) > uncertainty + _PERHAPS_OFF:
            warn(Check.AXIS, series.name, cause)
    series.detector = replace(series.detector, central_channel=central - 1)


def _fitted(series: Series, helix: Helix) -> tuple[float, float] | None:
    """The middle slice's central channel, from 1, and its uncertainty; None if no fit is found."""
    detector, as_stored = series.detector, Orientation(np.eye(2), 1)
    arc = fan_geometry(detector, helix, as_stored, shape="arc", beyond_mm=0, size=1, pixel_mm=1)
    resample = Resampler(detector, helix, as_stored, np.zeros(2), arc)
    lowest, highest = helix.planes()
    slabs = Slabs(series, helix, min(_SLICE_MM, highest - lowest))
    rays, variance = slabs.at((lowest + highest) / 2, resample.margin)
    for values in (rays, variance):
        truncation.hold_edges(values, resample.margin, resample.margin)
    found = [match for match in matches(resample(rays, variance)[0][None], arc) if match]
    if not found:
        return None
    axis = found[-1].axis
    return (detector.channels + 1) / 2 + axis.offset, axis.uncertainty
