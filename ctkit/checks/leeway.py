"""How far a scan may be from its truth, when `degrade` gave it faults on purpose."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ctkit.geometry import Geometry

_MOST_GAIN = 1.4


@dataclass(frozen=True)
class Leeway:
    moved_mm: float = 0
    """How far any point may seem to have moved."""
    least_gain: float = 1 / _MOST_GAIN
    most_gain: float = _MOST_GAIN
    is_degraded: bool = False


def leeway_for(geometry: Geometry, faults: Mapping[str, float]) -> Leeway:
    """`faults` are one case's strengths, by their names in /per_case."""

    def strength(name: str) -> float:
        return abs(float(faults.get(name, 0)))

    if not any(map(strength, faults)):
        return Leeway()
    radius_mm = geometry.image_size * geometry.pixel_mm / 2
    in_bins = 1.6 * strength("detector_shift") + 0.7 * strength("detector_blur")
    in_radii = 1.2 * strength("distance_error") + math.radians(strength("angle_jitter"))
    if strength("beam_hardening") or strength("scatter"):
        # They flatten the shadow, and so move its flanks.
        in_bins, in_radii = in_bins + 0.4, in_radii + 0.02
    moved_mm = 0.6 * strength("motion") + in_bins * geometry.ray_spacing_mm + in_radii * radius_mm
    kept = max(0, 1 - 3 * strength("dead_channels") / geometry.bins)
    kept *= max(0, 1 - 3 * moved_mm / radius_mm) / (1 + 4 * strength("scatter"))
    # A short arc hardly tells where along its rays the object lies.
    moved_mm *= max(1, math.pi / (float(np.ptp(geometry.angles)) + 0.1))
    most = _MOST_GAIN
    if kvp := strength("beam_hardening"):
        # The truth shows 64 keV, and a soft beam is stopped far more.
        kept, most = kept / 1.5, most * max(1.5, (80 / kvp) ** 2)
    return Leeway(moved_mm, kept / _MOST_GAIN, most, is_degraded=True)
