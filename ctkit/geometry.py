"""The scan geometry, an immutable value. The frame is ASTRA's `fanflat`: docs/conventions.md."""

import hashlib
import json
import math
import numbers
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ctkit.errors import CtkitError, suggest
from ctkit.limits import MOST_PIXELS_A_SIDE, MOST_VALUES, MOST_VIEWS_OR_BINS, within


def even_angles(views: int, arc_deg: float = 360, first_angle_deg: float = 0) -> NDArray:
    """Angles in radians, one step short of the arc's end."""
    views = checked_count("the number of views", views, MOST_VIEWS_OR_BINS)
    return np.deg2rad(first_angle_deg + arc_deg * np.arange(views) / views)


def nearest_views(angles: NDArray, among: NDArray) -> NDArray:
    """For each angle, the index of the nearest one of `among`."""
    return np.array([np.cos(among - angle).argmax() for angle in angles], np.intp)


def same_length(a: float, b: float) -> bool:
    """Headers round lengths to about six digits."""
    return math.isclose(a, b, rel_tol=1e-5)


def checked_number(name: str, value: Any, *, positive: bool = True) -> float:
    is_real = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not is_real or not abs(value if isinstance(value, int) else float(value)) < 2**1023:
        raise CtkitError(f"{name} must be a number, not {value!r}.")
    if positive and float(value) <= 0:
        raise CtkitError(f"{name} must be above 0, not {value}.")
    return float(value) + 0.0


def checked_count(name: str, value: Any, most: int | None = None) -> int:
    if not checked_number(name, value).is_integer():
        raise CtkitError(f"{name} must be a whole number, not {value}.")
    return int(value) if most is None else within(name, int(value), most)


def checked_limit(name: str, value: Any) -> int | None:
    """A count, or None for no limit."""
    return None if value is None else checked_count(name, value)


@dataclass(frozen=True, kw_only=True, eq=False)
class Geometry:
    """A fan- or parallel-beam scan of a square image. Lengths are in mm, angles in radians.

    On an arc detector `bin_mm` is measured along the arc, which is centred on the source.
    `bin_offset` moves the detector towards its higher bins. A parallel beam has no distances.
    """

    angles: NDArray
    bins: int
    bin_mm: float
    image_size: int
    pixel_mm: float
    source_to_center_mm: float = math.inf
    source_to_detector_mm: float = math.inf
    beam: Literal["fan", "parallel"] = "fan"
    detector: Literal["flat", "arc"] = "flat"
    bin_offset: float = 0.0

    def __post_init__(self) -> None:
        for name, known in (("beam", ("fan", "parallel")), ("detector", ("flat", "arc"))):
            if (value := getattr(self, name)) not in known:
                raise CtkitError(f"{name} cannot be {value!r}. {suggest(str(value), known)}")
        clean: dict[str, Any] = {
            "angles": _checked_angles(self.angles),
            "bins": checked_count("bins", self.bins, MOST_VIEWS_OR_BINS),
            "image_size": checked_count("image_size", self.image_size, MOST_PIXELS_A_SIDE),
            "bin_mm": checked_number("bin_mm", self.bin_mm),
            "pixel_mm": checked_number("pixel_mm", self.pixel_mm),
            "bin_offset": checked_number("bin_offset", self.bin_offset, positive=False),
        }
        for name in ("source_to_center_mm", "source_to_detector_mm"):
            if self.beam == "parallel":
                clean[name] = math.inf
            elif getattr(self, name) == math.inf:
                raise CtkitError(f'a fan beam needs {name}. Add it, or set beam = "parallel".')
            else:
                clean[name] = checked_number(name, getattr(self, name))
        for name, value in clean.items():
            object.__setattr__(self, name, value)
        self._check_layout()

    def _check_layout(self) -> None:
        within("the number of views", self.views, MOST_VIEWS_OR_BINS)
        within("views x bins", self.views * self.bins, MOST_VALUES)
        if abs(self.bin_offset) >= self.bins / 2:
            raise CtkitError(
                f"bin_offset {self.bin_offset:g} moves the detector of {self.bins} bins off the "
                "rotation axis. Give the shift from the centred position, in bins."
            )
        if self.beam == "parallel":
            if self.detector == "arc":
                raise CtkitError('a parallel beam has no arc detector. Set detector = "flat".')
            return
        if self.source_to_detector_mm < self.source_to_center_mm:
            raise CtkitError(
                f"source_to_detector_mm ({self.source_to_detector_mm:g}) is less than "
                f"source_to_center_mm ({self.source_to_center_mm:g}). Measure both from the source."
            )
        if self.source_to_center_mm <= (self.image_size + 2) * self.pixel_mm / math.sqrt(2):
            raise CtkitError(
                f"the source, {self.source_to_center_mm:g} mm from the centre, passes through the "
                f"image of {self.image_size * self.pixel_mm:g} mm. Check that all lengths are in "
                "mm, or use a smaller image field."
            )
        if np.abs(self.fan_angles()).max() >= math.radians(80):
            raise CtkitError("the fan is wider than 160 degrees. Check bins and bin_mm.")

    @property
    def views(self) -> int:
        return len(self.angles)

    @property
    def image_shape(self) -> tuple[int, int]:
        return self.image_size, self.image_size

    @property
    def sinogram_shape(self) -> tuple[int, int]:
        return self.views, self.bins

    def replace(self, **changes: Any) -> "Geometry":
        return replace(self, **changes)

    def with_views(self, views: slice | ArrayLike) -> "Geometry":
        """The scan cut to some of its views, chosen as NumPy would index them."""
        return self.replace(angles=self.angles[views])  # type: ignore[index]

    def pixel_centers_mm(self) -> tuple[NDArray, NDArray]:
        """x as a row and y as a column. Row 0 is the top, and y points up."""
        steps = (np.arange(self.image_size) - (self.image_size - 1) / 2) * self.pixel_mm
        return steps[None, :], -steps[:, None]

    def bin_centers_mm(self) -> NDArray:
        return (np.arange(self.bins) - (self.bins - 1) / 2 + self.bin_offset) * self.bin_mm

    def fan_angles(self) -> NDArray:
        """The angle γ between each bin's ray and the ray through the axis."""
        return self._ray_at(self.bin_centers_mm())[0]

    def rays(self) -> tuple[NDArray, NDArray]:
        """ψ and s, each (view, bin), of the lines x cos ψ + y sin ψ = s that are measured."""
        gamma, distance = self._ray_at(self.bin_centers_mm())
        return self.angles[:, None] - gamma, np.broadcast_to(distance, self.sinogram_shape)

    def _ray_at(self, u: NDArray) -> tuple[NDArray, NDArray]:
        if self.beam == "parallel":
            return np.zeros_like(u), u
        ratio = u / self.source_to_detector_mm
        gamma = ratio if self.detector == "arc" else np.arctan(ratio)
        return gamma, self.source_to_center_mm * np.sin(gamma)

    @property
    def field_of_view_mm(self) -> float:
        """The radius of the circle that the detector sees in every view."""
        nearer_edge = (self.bins / 2 - abs(self.bin_offset)) * self.bin_mm
        return float(self._ray_at(np.array(nearer_edge))[1])

    @property
    def reach_mm(self) -> float:
        """The radius out to which the detector's far end sees."""
        far_edge = (self.bins / 2 + abs(self.bin_offset)) * self.bin_mm
        return float(self._ray_at(np.array(far_edge))[1])

    @property
    def ray_spacing_mm(self) -> float:
        """Between neighbouring rays, where they pass the axis."""
        distances = self._ray_at(self.bin_centers_mm())[1]
        return float(np.diff(distances).max()) if self.bins > 1 else self.bin_mm

    def field_of_view_mask(self) -> NDArray[np.bool_]:
        """True for the pixels whose centre is in the field of view, its edge included."""
        return np.hypot(*self.pixel_centers_mm()) <= self.field_of_view_mm * (1 + 1e-9)

    def settings(self) -> dict[str, Any]:
        """Everything but the angles, under the keys of a geometry file."""
        values = {f.name: getattr(self, f.name) for f in fields(self) if f.name != "angles"}
        return {name: value for name, value in values.items() if value != math.inf}

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the exact values. Files store hashes built on it, so it must never change."""
        text = json.dumps(self.settings(), sort_keys=True)
        return hashlib.sha256(text.encode() + self.angles.astype("<f8").tobytes()).hexdigest()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Geometry) and self.fingerprint == other.fingerprint

    def __hash__(self) -> int:
        return hash(self.fingerprint)

    def __str__(self) -> str:
        beam = "parallel beam" if self.beam == "parallel" else f"fan beam, {self.detector} detector"
        return (
            f"{beam}, {self.views} views x {self.bins} bins of {self.bin_mm:.5g} mm, "
            f"{self.image_size} x {self.image_size} pixels of {self.pixel_mm:.5g} mm"
        )


def _checked_angles(angles: ArrayLike) -> NDArray:
    try:
        values = np.array(angles, dtype=np.float64) + 0.0
    except (TypeError, ValueError):
        raise CtkitError("the angles must be a list of numbers.") from None
    if values.ndim != 1 or values.size == 0 or not np.isfinite(values).all():
        raise CtkitError("the angles must be a list of one or more finite numbers.")
    values.flags.writeable = False
    return values
