"""NeXus's NXtomo (Könnecke et al., J. Appl. Cryst. 48(1), 2015): one stack of all frames.

Its `image_key` tells the projections from the flat and dark fields.
"""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from ctkit.errors import CtkitError, some
from ctkit.importers.datasets.beamline import angles_of, length_mm, parallel_geometry
from ctkit.importers.fields import Field, flagged_correction
from ctkit.importers.formats import hdf5
from ctkit.importers.formats.container import Container
from ctkit.importers.formats.detect import open_container
from ctkit.importers.plain_arrays import sinogram_cases
from ctkit.importers.source import ImportedCase, Reading, SourceFile
from ctkit.importers.stack import open_stack

NAME = "NXtomo"

log = logging.getLogger(__name__)

_KEY = "instrument/detector/image_key"
_PROJECTION, _FLAT, _DARK = range(3)  # 3 marks an invalid frame
_AXES = "view,case,bin"


def recognises(source: SourceFile, head: bytes) -> bool:
    return source.container is hdf5 and bool(_entries(source))


def read(sources: Sequence[SourceFile], reading: Reading) -> list[ImportedCase]:
    return [case for source in sources for case in _cases(source, reading)]


def _entries(source: SourceFile) -> list[str]:
    names = [*source.contents.shapes, *source.contents.others]
    entries = [name.removesuffix(_KEY) for name in names if name.endswith(_KEY)]
    return [entry for entry in entries if source.key in (None, entry.rstrip("/"))]


def _cases(source: SourceFile, reading: Reading) -> list[ImportedCase]:
    entry, *others = _entries(source)
    if others:
        raise CtkitError(
            f"{source.name} holds several scans: {some([entry, *others])}. Name one, as in "
            f"{source.name}:/{entry.rstrip('/')}."
        )
    frames = open_stack(source, reading.open_files, f"{entry}instrument/detector/data", _AXES)
    rows, count, bins = frames.shape
    with open_container(source.path, source.name) as container:
        kinds = _kinds(source, container, entry, count)
        views, geometry = kinds == _PROJECTION, None
        if not reading.sinogram_shape:
            if (stated := container.array(key := f"{entry}sample/rotation_angle")) is None:
                raise CtkitError(f"{source.name} has no /{key}. Give the angles with --geometry.")
            # The sample's pixel, where there is one, takes the optics into account.
            pixels = {f"{entry}{at}/x_pixel_size": None for at in ("sample", "instrument/detector")}
            angles = angles_of(source, key, stated, count)[views]
            geometry = parallel_geometry(
                source, angles, bins, length_mm(container, pixels), reading
            )
    row_of = lru_cache(1)(frames.read)

    def field(kind: int) -> Field | None:
        return (lambda row: row_of(row)[kinds == kind]) if (kinds == kind).any() else None

    shape = rows, int(views.sum()), bins
    stack = replace(frames, shape=shape, read=lambda row: row_of(row)[views], is_volume=True)
    flat, dark = field(_FLAT), field(_DARK)
    correct = flagged_correction(source, reading, shape, flat=flat, dark=dark, axes=_AXES)
    if correct is None:
        raise CtkitError(
            f"{source.name} has no flat frames in its image_key. Give --flat or --air."
        )
    if dark is None and reading.dark is None:
        log.warning(f"{source.name} has no dark frames, so the dark level is 0. --dark sets it.")
    return sinogram_cases(source, stack, correct, reading, geometry=geometry, is_published=True)


def _kinds(source: SourceFile, container: Container, entry: str, count: int) -> NDArray:
    """The ESRF's second key also tells apart, with -1, the views that only check the alignment."""
    array = container.array(f"{entry}{_KEY}_control") or container.array(entry + _KEY)
    if array is None or not array.is_real or array.shape != (count,):
        raise CtkitError(
            f"{source.name}: /{entry}{_KEY} does not hold a number for each of the {count} frames. "
            "Mend the file."
        )
    if not np.any((kinds := array.whole()) == _PROJECTION):
        raise CtkitError(f"{source.name} holds no projections. Give it a scan's file instead.")
    return kinds
