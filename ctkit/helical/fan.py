"""From the scanner's rays in a plane to those of an ideal fan, upright about the image's centre.

The flying focal spot, the detector's shape and the patient's position all enter one interpolation,
so the data are blurred only once.
"""

import math

import numpy as np
from numpy.typing import NDArray

from ctkit.errors import CtkitError
from ctkit.geometry import Geometry, even_angles
from ctkit.helical.helix import Helix
from ctkit.helical.orientation import Orientation
from ctkit.helical.series import Detector
from ctkit.projector.cpu.jit import kernel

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
        mirror = np.sign(np.linalg.det(orientation.axes))
        self._direction = int(mirror * np.sign(helix.angle_step))
        # About the axis itself, the interpolation repeats as soon as the spot does.
        period = geometry.views if axis_mm.any() else len(helix.spots)
        psi, distance = geometry.with_views(slice(period)).rays()
        views, channels, weights = (
            np.empty((*psi.shape, 2), dtype) for dtype in (np.int32, np.float32, np.float32)
        )
        for first in range(0, period, _VIEWS_AT_ONCE):
            some = slice(first, first + _VIEWS_AT_ONCE)
            # In the scanner, a ray runs along (sin β, -cos β) and passes the axis at `passing`.
            up = orientation.axes[1]
            beta = math.atan2(up[0], -up[1]) + mirror * psi[some]
            passing = distance[some] - axis_mm[0] * np.cos(psi[some])
            passing -= axis_mm[1] * np.sin(psi[some])
            found = _neighbours(detector, helix, beta, -mirror * passing)
            views[some], channels[some], weights[some] = found
        self.margin = 2 + math.ceil(max(0, -channels.min(), channels.max() - detector.channels))
        self._width = detector.channels + 2 * self.margin
        below = np.floor(channels)
        share = channels - below
        self._views, self._channels = views, below.astype(np.int32) + np.int32(self.margin)
        self._weights = np.stack([weights * (1 - share), weights * share], axis=-1)

    def __call__(self, rays: NDArray, variance: NDArray) -> tuple[NDArray, NDArray]:
        """The sinogram, and 1 / the variance that independent `rays` give to each of its own."""
        result = np.empty((2, *self._shape), np.float32)
        table = self._views, self._channels, self._weights
        _interpolate(rays, variance, *table, self._direction, result)
        return result[0], result[1]

    def taps(self, views: NDArray) -> tuple[NDArray, NDArray]:
        """The number and the weight of each ray's four measurements, as (view, bin, 4)."""
        phase = views % len(self._views)
        turned = self._views[phase] + self._direction * (views - phase)[:, None, None]
        first = turned % self._shape[0] * self._width + self._channels[phase]
        shape = len(views), self._shape[1], 4
        return (first[..., None] + [0, 1]).reshape(shape), self._weights[phase].reshape(shape)


@kernel
def _interpolate(
    rays: NDArray,
    variance: NDArray,
    views: NDArray,
    channels: NDArray,
    weights: NDArray,
    direction: int,
    result: NDArray,
) -> None:
    _, turn, bins = result.shape
    for view in range(turn):
        phase = view % len(views)
        shift = direction * (view - phase) % turn
        for k in range(bins):
            value = spread = np.float32(0)
            for side in range(2):
                row = views[phase, k, side] + shift
                row = np.uint32(row - turn if row >= turn else row)  # unsigned indices are quicker
                for step in range(2):
                    column = np.uint32(channels[phase, k, side] + step)
                    weight = weights[phase, k, side, step]
                    value += weight * rays[row, column]
                    spread += weight * weight * variance[row, column]
            result[0, view, k], result[1, view, k] = value, np.float32(1) / spread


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
