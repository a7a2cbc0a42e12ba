"""What the files of synchrotron and neutron beamlines share: a parallel beam, and a scan a row."""

import logging
import math
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from ctkit.errors import CtkitError, UsageError
from ctkit.geometry import Geometry
from ctkit.importers.formats.container import Container, StoredArray
from ctkit.importers.geometry import stated_geometry
from ctkit.importers.source import Reading, SourceFile
from ctkit.units import MM_IN

log = logging.getLogger(__name__)


def parallel_geometry(
    source: SourceFile, angles: NDArray, bins: int, stated_mm: float | None, reading: Reading
) -> Geometry:
    if (bin_mm := stated_mm or reading.pixel_mm) is None:
        raise UsageError(
            f"{source.name} does not state its pixel size, on which attenuation depends. "
            "Give the detector's pixel at the sample as --pixel-mm, or give --geometry."
        )
    log.info(
        f"{source.name}: taken as a parallel beam with bins of {bin_mm:.5g} mm. If the axis is off "
        "the detector's centre, fit it with 'ctkit calibrate' or give --bin-offset."
    )
    sizes = {"bins": bins, "bin_mm": bin_mm, "image_size": bins, "pixel_mm": bin_mm}
    return stated_geometry(source, beam="parallel", angles=angles, **sizes)


def number(container: Container, key: str) -> float | None:
    array = container.array(key)
    if array is None or not array.is_real or array.shape != (1,):
        return None
    return value if math.isfinite(value := float(array.whole()[0])) else None


def length_mm(container: Container, keys: Mapping[str, str | None]) -> float | None:
    """The first that the file has. With each key goes the unit that holds if it names none."""
    for key, usual in keys.items():
        array, length = container.array(key), number(container, key) or 0
        if array and length > 0 and (scale := MM_IN.get(str(array.units or usual).strip().lower())):
            return length * scale
    return None


def angles_of(source: SourceFile, key: str, array: StoredArray, count: int) -> NDArray:
    """In radians. The formats' own unit is the degree."""
    if not array.is_real or math.prod(array.shape) != count:
        raise CtkitError(
            f"{source.name}: /{key} does not hold one angle for each of the {count} views. "
            "Give the angles with --geometry."
        )
    angles = array.whole().astype(np.float64).ravel()
    is_radians = (array.units or "").lower().startswith("rad")
    if array.units is None and count > 1 and np.ptp(angles) <= 2 * math.pi + 0.1:
        is_radians = True
        log.warning(
            f"{source.name}: /{key} spans only {np.ptp(angles):.3g}, so it is taken to be in "
            "radians, not the format's degrees. If that is wrong, give --geometry."
        )
    return angles if is_radians else np.deg2rad(angles)
