"""The steps from views to one slice's sinogram: along z, past the edges, and onto the fan."""

import math

from numpy.typing import NDArray

from ctkit.caveats import Check, warn
from ctkit.files.per_case import INCIDENT_PHOTONS, NOISE_CORRELATION
from ctkit.geometry import Geometry
from ctkit.helical import truncation
from ctkit.helical.fan import Resampler, fan_geometry
from ctkit.helical.helix import Helix
from ctkit.helical.layout import Layout
from ctkit.helical.ray_noise import correlation_of
from ctkit.helical.series import Series
from ctkit.helical.slabs import Slabs

_EXTRAPOLATED_MM = 100.0  # a field of 250 mm then reaches the wall of a usual bore
_NOTABLE_SHARE = 0.01


class Slicer:
    def __init__(
        self,
        series: Series,
        helix: Helix,
        layout: Layout,
        shape: str,
        water: float,
        extrapolate: bool,
    ) -> None:
        self._series, self._water, self._extrapolate = series, water, extrapolate
        self._truncated: list[float] = []
        self.geometry: Geometry = fan_geometry(
            series.detector,
            helix,
            layout.orientation,
            shape=shape,
            beyond_mm=math.hypot(*layout.axis_mm) + extrapolate * _EXTRAPOLATED_MM,
            size=layout.size,
            pixel_mm=layout.pixel_mm,
        )
        self._slabs = Slabs(series, helix, layout.slice_mm)
        self._slabs.warn_of_high_pitch()
        self._resample = Resampler(
            series.detector, helix, layout.orientation, layout.axis_mm, self.geometry
        )
        self._correlation = correlation_of(self._resample.taps, self.geometry.views)

    def at(self, z: float) -> tuple[NDArray, dict[str, NDArray]]:
        """The sinogram at the scanner's z, and the per-case values that describe its noise."""
        margin, detector = self._resample.margin, self._series.detector
        rays, variance = self._slabs.at(z, margin)
        self._truncated.append(truncation.truncated_share(rays, margin, self._water))
        if self._extrapolate:
            reach = detector.radius_mm * math.sin(detector.half_fans()[0]) + _EXTRAPOLATED_MM
            truncation.extrapolate(rays, margin, detector, self._water, reach)
        else:
            truncation.hold_edges(rays, margin)
        truncation.hold_edges(variance, margin, margin)
        sinogram, photons = self._resample(rays, variance)
        noise = {INCIDENT_PHOTONS: photons, NOISE_CORRELATION: self._correlation}
        return sinogram, noise if self._series.has_photons else {}

    def warn_of_truncation(self) -> None:
        if max(self._truncated) > _NOTABLE_SHARE and not self._extrapolate:
            warn(
                Check.TRUNCATION,
                self._series.name,
                "in some slices the patient reaches past the detector. The FBP shows a bright rim "
                "there; 'ctkit rebin --extrapolate' lessens it.",
            )
