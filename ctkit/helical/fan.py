"""From the scanner's rays in a plane to those of an ideal fan, upright about the image's centre.

The flying focal spot, the detector's shape and the patient's position all enter one interpolation,
so the data are blurred only once.
"""

import math

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from ctkit.errors import CtkitError
from ctkit.geometry import Geometry, even_angles
from ctkit.helical.helix import Helix
from ctkit.helical.orientation import Orientation
from ctkit.helical.series import Detector

_VIEWS_AT_ONCE = 32
_WIDEST_FAN = math.radians(55)


def fan_geometry(
    detector: Detector,
    helix: Helix,
    orientation: Orientation,
    *,
    shape: str,
    beyond_mm: float,
    size: int,
    pixel_mm: float,
) -> Geometry:
    """A fan with the scanner's distances and pitch that reaches `beyond_mm` past its field.

    The first angle is 0 for every patient. An arc keeps the scanner's own channels.
    """
    own_half = detector.half_fans()[1]
    half = math.asin(min(math.sin(own_half) + beyond_mm / detector.radius_mm, 1))
    if half > _WIDEST_FAN:
        raise CtkitError(
            f"the fan would have to reach {beyond_mm:.0f} mm past the scanner's field. Check "
            "--shift-mm and the images' centre, or leave out --extrapolate."
        )
    per_radian = detector.detector_mm / detector.channel_mm
    if shape == "flat":
        bins, offset = 2 * math.ceil(math.tan(half) * per_radian), 0.0
    else:
        bins = detector.channels + 2 * math.ceil((half - own_half) * per_radian - 1e-6)
        mirror = np.sign(np.linalg.det(orientation.axes))
        offset = mirror * (detector.central_channel - (detector.channels - 1) / 2)
    return Geometry(
        angles=even_angles(helix.views_per_turn),
        bins=bins,
        bin_mm=detector.channel_mm,
        bin_offset=offset,
        detector="flat" if shape == "flat" else "arc",
        source_to_center_mm=detector.radius_mm,
        source_to_detector_mm=detector.detector_mm,
        image_size=size,
        pixel_mm=pixel_mm,
    )


class Resampler:
    """Takes (view of the turn, channel), with `margin` more channels on each side, to (view, bin).

    `axis_mm` is the rotation axis in the image, with y up.
    """

    def __init__(
        self,
        detector: Detector,
        helix: Helix,
        orientation: Orientation,
        axis_mm: NDArray,
        geometry: Geometry,
    ) -> None:
        self._shape = geometry.sinogram_shape
        psi, distance = geometry.rays()
        mirror = np.sign(np.linalg.det(orientation.axes))
        views, channels, weights = (
            np.empty((*psi.shape, 2), dtype) for dtype in (np.int32, np.float32, np.float32)
        )
        for first in range(0, geometry.views, _VIEWS_AT_ONCE):
            some = slice(first, first + _VIEWS_AT_ONCE)
            # In the scanner, a ray runs along (sin β, -cos β) and passes the axis at `passing`.
            up = orientation.axes[1]
            beta = math.atan2(up[0], -up[1]) + mirror * psi[some]
            passing = distance[some]
            if axis_mm.any():
                passing = passing - axis_mm[0] * np.cos(psi[some]) - axis_mm[1] * np.sin(psi[some])
            else:
                passing = passing[:1]
            found = _neighbours(detector, helix, beta, -mirror * passing)
            views[some], channels[some], weights[some] = found
        self.margin = 2 + math.ceil(max(0, -channels.min(), channels.max() - detector.channels))
        width = detector.channels + 2 * self.margin
        below = np.floor(channels)
        share = channels - below
        columns = views * np.int32(width) + below.astype(np.int32) + np.int32(self.margin)
        self.matrix = sparse.csr_array(
            (
                np.stack([weights * (1 - share), weights * share], axis=-1).ravel(),
                np.stack([columns, columns + 1], axis=-1).ravel(),
                np.arange(0, 4 * psi.size + 1, 4, dtype=np.int32),
            ),
            shape=(psi.size, helix.views_per_turn * width),
        )

    def __call__(self, rays: NDArray) -> NDArray:
        return (self.matrix @ rays.ravel()).reshape(self._shape)


def _neighbours(
    detector: Detector, helix: Helix, beta: NDArray, passing: NDArray
) -> tuple[NDArray, NDArray, NDArray]:
    """View, channel and weight of the nearest measured rays before and after each wanted one.

    The views of all spots are interleaved. Averaging the spots would blur twice as wide an angle.
    """
    count = len(helix.spots)
    gaps = np.full((2, *beta.shape), np.inf)
    views, channels = np.zeros(gaps.shape), np.zeros(gaps.shape)
    for index, spot in enumerate(helix.spots):
        sine = np.clip(passing / (detector.radius_mm + spot.radius_shift_mm), -1, 1)
        slant = np.arcsin(sine) + spot.angle_shift  # β - φ
        beside = (passing - detector.radius_mm * np.sin(slant)) / detector.detector_mm
        gamma = slant + np.arcsin(beside)
        channel = detector.central_channel + gamma * detector.detector_mm / detector.channel_mm
        place = (beta - slant - spot.first_angle) / helix.angle_step
        before = np.floor((place - index) / count) * count + index
        for side, view in enumerate((before, before + count)):
            gap = np.abs(place - view)
            is_nearer = gap < gaps[side]
            for best, value in ((gaps, gap), (views, view), (channels, channel)):
                np.copyto(best[side], value, where=is_nearer)
    found = views.astype(np.int32) % helix.views_per_turn, channels, gaps[::-1] / gaps.sum(axis=0)
    view, channel, weight = (np.moveaxis(each, 0, -1) for each in found)
    return view, channel, weight
