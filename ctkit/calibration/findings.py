"""The parameters that can be fitted, and what a fit says about each.

An uncertainty is three standard errors of the noise, plus an allowance for what the model leaves
unexplained. To be confirmed, an offset must be known to half a bin, an angle to 1°, and a length to
3 %.
"""

import math
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from ctkit.geometry import Geometry

OFFSET, SENSE, ANGLE = "bin_offset", "rotation_sense", "first_angle_deg"
CENTER, DETECTOR, PITCH = "source_to_center_mm", "source_to_detector_mm", "bin_mm"
ARC = "arc_deg"
PARAMETERS = (OFFSET, SENSE, ANGLE, CENTER, DETECTOR, PITCH)
"""Where several would explain the data equally well, the earliest is the one that changes."""


class Verdict(StrEnum):
    FITTED = "fitted"
    CONFIRMED = "confirmed"
    UNKNOWN = "cannot be told"
    KEPT = "kept"


@dataclass(frozen=True)
class Finding:
    verdict: Verdict
    uncertainty: float | None = None
    note: str = ""


@dataclass(frozen=True)
class Fit:
    geometry: Geometry
    findings: dict[str, Finding]
    residuals: tuple[float, float]
    """Of the old geometry and the new, as shares of the signal; NaN if there is no measure."""
    compared: str
    mismatch: float = math.nan
    """Between the two measurements of each line, coarsely, at the best offset that was found."""


@dataclass(frozen=True)
class Axis:
    """Where one condition puts the axis, for one sense of rotation. The defaults say nothing."""

    offset: float = math.nan
    uncertainty: float = math.inf


def values_of(geometry: Geometry) -> dict[str, float]:
    """The sense is 1 for counter-clockwise, and -1 for clockwise."""
    turned = np.sin(np.diff(geometry.angles)).sum()
    values = geometry.settings() | {
        SENSE: -1 if turned < -1e-9 else 1,
        ANGLE: math.degrees(geometry.angles[0]),
    }
    return {name: values[name] for name in PARAMETERS if name in values}


def arc_deg(geometry: Geometry) -> float:
    """As a geometry file counts it, for views at even steps."""
    steps = np.rad2deg(np.diff(geometry.angles))
    return round(float(steps.mean()) * geometry.views, 6) if steps.size else 0.0


def turning_back(geometry: Geometry) -> Geometry:
    """The other sense of rotation, from the same first angle."""
    return geometry.replace(angles=2 * geometry.angles[0] - geometry.angles)
