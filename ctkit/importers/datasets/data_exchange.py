"""Scientific Data Exchange (De Carlo et al. 2014): a synchrotron's projections, a scan a row."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ctkit.caveats import Check, refuse
from ctkit.errors import CtkitError
from ctkit.importers.datasets.beamline import (
    angles_of,
    length_mm,
    number,
    parallel_geometry,
    warn_of_no_darks,
)
from ctkit.importers.fields import Field, flagged_correction
from ctkit.importers.formats import hdf5
from ctkit.importers.formats.container import Container, StoredArray
from ctkit.importers.formats.detect import open_container
from ctkit.importers.plain_arrays import sinogram_cases
from ctkit.importers.source import ImportedCase, Reading, SourceFile
from ctkit.importers.stack import open_stack

NAME = "Data Exchange"

_DATA, _FLAT, _DARK, _THETA = (
    f"exchange/{name}" for name in ("data", "data_white", "data_dark", "theta")
)
_ACQUISITION = "process/acquisition"  # where the APS's tomoscan keeps its settings
# The pixel at the sample, with the unit that holds if the file names none.
_PIXELS = {
    "measurement/instrument/detection_system/objective/resolution": "um",
    "measurement/instrument/detector/actual_pixel_size_x": None,
}


def recognises(source: SourceFile, head: bytes) -> bool:
    return source.container is hdf5 and source.key is None and _DATA in source.contents.shapes


def read(sources: Sequence[SourceFile], reading: Reading) -> list[ImportedCase]:
    return [case for source in sources for case in _cases(source, reading)]


def _cases(source: SourceFile, reading: Reading) -> list[ImportedCase]:
    with open_container(source.path, source.name) as container:
        arrays = container.arrays
        if len(arrays[_DATA].shape) != 3:
            raise CtkitError(
                f"{source.name}: /{_DATA} has the shape {arrays[_DATA].shape}, not (angle, row, "
                f"column). To read it as a bare array, name it: {source.name}:/{_DATA}."
            )
        by_row = str(arrays[_DATA].stated_axes).startswith("y:")
        axes = "case,view,bin" if by_row else "view,case,bin"
        stack = open_stack(source, reading.open_files, _DATA, axes)
        shape = stack.shape
        geometry = None
        if not reading.sinogram_shape:
            angles, pixel_mm = _angles(source, container, shape[1]), length_mm(container, _PIXELS)
            geometry = parallel_geometry(source, angles, shape[2], pixel_mm, reading)
        flat, dark = (
            _field(source, container.array(key), key, by_row, reading) or _constant(container, kind)
            for kind, key in (("flat", _FLAT), ("dark", _DARK))
        )
    correct = flagged_correction(source, reading, shape, flat=flat, dark=dark, axes=axes)
    if correct is None:
        raise CtkitError(
            f"{source.name} has no flat field, /{_FLAT}. Give --flat or --air; if the values are "
            f"line integrals, import {source.name}:/{_DATA} with --geometry and --axes {axes}."
        )
    if dark is None:
        warn_of_no_darks(source, reading)
    stack = replace(stack, is_volume=True)  # the rows of one sample are alike
    return sinogram_cases(source, stack, correct, reading, geometry=geometry, is_published=True)


def _field(
    source: SourceFile, array: StoredArray | None, key: str, by_row: bool, reading: Reading
) -> Field | None:
    if array is None or array.shape[0] == 0:
        return None
    stated = array.stated_axes
    by_row = by_row if stated is None else stated.startswith("y:")
    frames = "case,view,bin" if by_row else "view,case,bin"
    stack = open_stack(
        source, reading.open_files, key, frames if len(array.shape) == 3 else "row,bin"
    )
    count, lines, bins = stack.shape
    data = source.contents.shapes[_DATA]
    if bins != data[2] or (count if len(array.shape) == 3 else lines) != data[0 if by_row else 1]:
        raise CtkitError(
            f"{source.name}: /{key} has the shape {array.shape}, and /{_DATA} {data}. "
            "Mend the file."
        )
    if len(array.shape) == 2:
        return lambda row: stack.read(0)[row : row + 1]
    return stack.read


def _constant(container: Container, key: str) -> Field | None:
    """What tomoscan notes in place of frames that it did not take. 0 stands for none."""
    level = number(container, f"{_ACQUISITION}/{key}_fields/{key}_field_value")
    return (lambda row: level) if level else None


def _angles(source: SourceFile, container: Container, views: int) -> NDArray:
    if (theta := container.array(_THETA)) is not None:
        return angles_of(source, _THETA, theta, views)
    start, step, count = (
        number(container, f"{_ACQUISITION}/rotation/{key}")
        for key in ("rotation_start", "rotation_step", "num_angles")
    )
    if step:
        if count not in (None, views):
            refuse(
                Check.ANGLES,
                source.name,
                f"it has {views} of the {count:g} views that were planned, and does not say which. "
                "Give --geometry, unless they are the first.",
            )
        return np.deg2rad((start or 0) + step * np.arange(views))
    refuse(
        Check.ANGLES,
        source.name,
        f"it has no /{_THETA}, so its angles are unknown. Give --geometry, unless the views run "
        "from 0 to 180 degrees inclusive.",
    )
    return np.linspace(0, math.pi, views)
