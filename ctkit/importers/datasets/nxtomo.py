"""NeXus's NXtomo (Könnecke et al., J. Appl. Cryst. 48(1), 2015): one stack of all frames.

Its `image_key` tells the projections from the flat and dark fields. Diamond's scans have that key
too, in a layout of their own.
"""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from ctkit.errors import CtkitError, some
from ctkit.importers.datasets.beamline import (
    angles_of,
    length_mm,
    parallel_geometry,
    warn_of_no_darks,
)
from ctkit.importers.datasets.nxtomo_detector import is_flipped, stated_offset
from ctkit.importers.defects import steady_mean
from ctkit.importers.fields import Field, flagged_correction, given_field
from ctkit.importers.formats import hdf5
from ctkit.importers.formats.nexus import MissingFileError, NexusFile
from ctkit.importers.plain_arrays import sinogram_cases
from ctkit.importers.source import ImportedCase, Reading, SourceFile
from ctkit.importers.stack import Stack, array_stack

NAME = "NXtomo"

_DETECTORS = ("instrument/detector", "instrument/imaging")
_PROJECTION, _FLAT, _DARK = range(3)  # 3 marks an invalid frame


def recognises(source: SourceFile, head: bytes) -> bool:
    return source.container is hdf5 and bool(_detectors(source))


def read(sources: Sequence[SourceFile], reading: Reading) -> list[ImportedCase]:
    return [case for source in sources for case in _cases(source, reading)]


def _detectors(source: SourceFile) -> dict[str, str]:
    """The path of each entry, and that of its detector."""
    names, found = [*source.contents.shapes, *source.contents.others], dict[str, str]()
    for detector in _DETECTORS:
        for name in names:
            entry = name.removesuffix(f"{detector}/image_key")
            if entry != name and source.key in (None, entry.rstrip("/")):
                found.setdefault(entry, entry + detector)
    return found


def _cases(source: SourceFile, reading: Reading) -> list[ImportedCase]:
    (entry, detector), *others = (detectors := _detectors(source)).items()
    if others:
        raise CtkitError(
            f"{source.name} holds several scans: {some(list(detectors))}. Name one, as in "
            f"{source.name}:/{entry.rstrip('/')}."
        )
    file = NexusFile(source.path, source.name)
    source.parts = file.parts
    if file.array(f"{detector}/data") is None:
        raise CtkitError(f"{source.name} has no frames, /{detector}/data. Mend the file.")
    flipped = is_flipped(source, file, entry, detector)
    axes = "view,case,-bin" if flipped else "view,case,bin"
    frames = _frames(source, file, f"{detector}/data", axes, reading)
    rows, count, bins = frames.shape
    kinds = _kinds(source, file, detector, count)
    views = kinds == _PROJECTION
    shape = rows, int(views.sum()), bins
    read_row = frames.read
    if (seconds := _exposures(file, detector, kinds)) is not None:
        given = given_field("dark", reading.dark, reading, shape, axes) if reading.dark else None
        read_row = _at_one_exposure(read_row, kinds, seconds, given)
    row_of = lru_cache(1)(read_row)

    def field(kind: int) -> Field | None:
        return (lambda row: row_of(row)[kinds == kind]) if (kinds == kind).any() else None

    stack = replace(frames, shape=shape, read=lambda row: row_of(row)[views], is_volume=True)
    flat, dark = field(_FLAT), field(_DARK)
    correct = flagged_correction(source, reading, shape, flat=flat, dark=dark, axes=axes)
    if correct is None:
        raise CtkitError(
            f"{source.name} has no flat frames in its image_key. Give --flat or --air."
        )
    if dark is None:
        warn_of_no_darks(source, reading)
    geometry = None
    if not reading.sinogram_shape:
        angles = _angles(source, file, entry, detector, count)[views]
        chosen = reading.rows or range(rows)
        row = min(chosen[len(chosen) // 2], rows - 1)
        offset = stated_offset(
            source, file, detector, flipped, angles, lambda: correct(stack.read(row), row)
        )
        # The sample's pixel, where there is one, takes the optics into account.
        pixels = {f"{at}/x_pixel_size": None for at in (f"{entry}sample", detector)}
        geometry = parallel_geometry(source, angles, bins, length_mm(file, pixels), reading, offset)
    return sinogram_cases(source, stack, correct, reading, geometry=geometry, is_published=True)


def _frames(source: SourceFile, file: NexusFile, key: str, axes: str, reading: Reading) -> Stack:
    """As in `open_stack`, only the latest files keep a block of rows in memory."""

    def opened() -> Stack:
        return reading.open_files.opened(
            source, key, lambda closing: array_stack(source, file, key, axes)
        )

    return replace(opened(), read=lambda row: opened().read(row))


def _kinds(source: SourceFile, file: NexusFile, detector: str, count: int) -> NDArray:
    """The ESRF's second key also tells apart, with -1, the views that only check the alignment."""
    array = file.array(f"{detector}/image_key_control") or file.array(f"{detector}/image_key")
    if array is None or not array.is_real or array.shape != (count,):
        raise CtkitError(
            f"{source.name}: /{detector}/image_key does not hold a number for each of the {count} "
            "frames. Mend the file."
        )
    if not np.any((kinds := array.whole()) == _PROJECTION):
        raise CtkitError(f"{source.name} holds no projections. Give it a scan's file instead.")
    return kinds


def _angles(source: SourceFile, file: NexusFile, entry: str, detector: str, count: int) -> NDArray:
    if array := file.array(key := f"{entry}sample/rotation_angle"):
        return angles_of(source, key, array, count)
    # Diamond plots the frames against the motor's set points, and has its readings beside them.
    plot = entry + detector.rpartition("/")[2]
    motor = str(np.ravel(file.attributes(plot).get("axes", "."))[0])
    for name in (motor.removesuffix("_set"), motor) if "theta" in motor else ():
        with contextlib.suppress(MissingFileError):
            if array := file.array(f"{plot}/{name}"):
                return angles_of(source, f"{plot}/{name}", array, count)
    raise CtkitError(f"{source.name} has no /{key}. Give the angles with --geometry.")


def _exposures(file: NexusFile, detector: str, kinds: NDArray) -> NDArray | None:
    """The time of each frame, or None unless those of the projections and flat fields differ."""
    array = file.array(f"{detector}/count_time")
    if array is None or not array.is_real or array.shape != kinds.shape:
        return None
    seconds = array.whole().astype(np.float64)
    lit = seconds[np.isin(kinds, (_PROJECTION, _FLAT))]
    return seconds if (lit > 0).all() and np.ptp(lit) > 0 else None


def _at_one_exposure(
    read: Callable[[int], NDArray], kinds: NDArray, seconds: NDArray, given_dark: Field | None
) -> Callable[[int], NDArray]:
    """The frames as if all had taken as long as the projections. The dark level does not scale."""
    usual = np.quantile(seconds[kinds == _PROJECTION], 0.5, method="lower")
    is_dark, is_lit = kinds == _DARK, np.isin(kinds, (_PROJECTION, _FLAT))
    dark_times = np.unique(seconds[is_dark])

    def dark(frames: NDArray, row: int, time: float) -> NDArray | float:
        if given_dark:
            level = np.atleast_2d(given_dark(row))
        elif is_dark.any():
            nearest = dark_times[np.abs(dark_times - time).argmin()]
            level = frames[is_dark & (np.abs(seconds - nearest) <= 0.01 * nearest)]
        else:
            return 0.0
        return steady_mean(level, is_flat=False)[0]

    def scaled(row: int) -> NDArray:
        frames = read(row)
        result, level = frames.astype(np.float64), dark(frames, row, usual)
        for time in np.unique(seconds[is_lit]):
            some = is_lit & (seconds == time)
            result[some] = level + (frames[some] - dark(frames, row, time)) * usual / time
        result[is_dark] = level
        return result

    return scaled
