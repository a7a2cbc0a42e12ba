"""What a TIFF file says of its pixels' size and of its values' scale, in several dialects."""

import html
import re
from typing import Any

from ctkit.errors import CtkitError
from ctkit.units import MM_IN

_INCH, _CENTIMETRE = 2, 3
_MM_IN_AN_INCH = 25.4
# These describe a screen or a print. 25.4 is ITK's pixel of 1, its default for an unknown size.
_PLACEHOLDER_DPI = (1, 25.4, 72, 75, 96, 100, 120, 144, 150, 180, 200, 240, 300, 400, 600, 1200)
_IMAGEJ_POLYNOMIALS, _IMAGEJ_NONE = range(4), 20  # from a straight line to the fourth degree


def pixel_mm(tiff: Any, page: Any) -> tuple[float, float] | None:
    """The distance between rows, and that between columns."""
    if all(sizes := [_ome_size_mm(page.description, axis) for axis in "YX"]):
        return sizes[0], sizes[1]
    across, down = page.resolution
    if not (across and down):
        return None
    imagej = tiff.imagej_metadata or {}
    unit = {_INCH: "inch", _CENTIMETRE: "cm"}.get(page.resolutionunit)
    unit = str(imagej.get("unit", unit)).lower()
    scales = [
        (MM_IN | {"inch": _MM_IN_AN_INCH}).get(str(each).lower())
        for each in (imagej.get("yunit", unit), unit)
    ]
    if scales[0] is None or scales[1] is None:
        return None
    sizes = [scales[0] / down, scales[1] / across]
    # A file in centimetres keeps round sizes such as 1 mm, and loses only those of screens.
    placeholders = {"inch": _PLACEHOLDER_DPI, "cm": () if imagej else (72, 96, 300)}.get(unit, ())
    if across == down and any(
        abs(_MM_IN_AN_INCH / sizes[0] / dpi - 1) < 1e-3 for dpi in placeholders
    ):
        return None
    return sizes[0], sizes[1]


def _ome_size_mm(description: str, axis: str) -> float:
    size, unit = (
        re.search(rf"""\bPhysicalSize{axis}{suffix}=["']([^"']+)""", description)
        for suffix in ("", "Unit")
    )
    return float(size[1]) * MM_IN.get(html.unescape(unit[1]) if unit else "um", 0) if size else 0.0


def value_scale(tiff: Any, name: str, is_integer: bool) -> tuple[list[float], str | None]:
    """ImageJ's calibration: a polynomial, from its constant upwards, and the values' unit."""
    imagej = tiff.imagej_metadata or {}
    function, unit = imagej.get("cf", _IMAGEJ_NONE), imagej.get("vunit")
    if not is_integer or function == _IMAGEJ_NONE:
        return [], unit and str(unit)
    if function not in _IMAGEJ_POLYNOMIALS:
        raise CtkitError(
            f"{name} has an ImageJ calibration that is no polynomial. In ImageJ, convert it to "
            "32-bit, which applies the calibration, and save it again."
        )
    return [float(imagej[f"c{power}"]) for power in range(int(function) + 2)], unit and str(unit)
