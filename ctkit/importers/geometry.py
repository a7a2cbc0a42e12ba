"""The geometry of the imported sinograms. A file holds only one."""

import contextlib
import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any

from ctkit.errors import CtkitError, UsageError
from ctkit.files.config import GeometrySource, load_geometry
from ctkit.files.history import Input
from ctkit.geometry import Geometry, same_length
from ctkit.importers.grid import keeping_field
from ctkit.importers.source import ImportedCase, SourceFile
from ctkit.presets import PRESETS


def scan_geometry(
    scans: Sequence[ImportedCase],
    given: GeometrySource | None,
    size: int | None,
    pixel_mm: float | None,
    inputs: list[Input],
) -> Geometry:
    """The files' own geometry or the given one, on the image grid as far as that is stated."""
    if given is None:
        return _on_grid(_own(scans), size, pixel_mm)
    for case in scans:
        if case.geometry is not None and not case.is_published:
            raise UsageError(f"{case.source.name} has its own geometry. Leave out --geometry.")
    is_preset = not isinstance(given, Geometry) and str(given).lower() in PRESETS
    if not is_preset:
        geometry = load_geometry(given, size, pixel_mm, inputs)
    elif (full := load_geometry(given)).sinogram_shape == scans[0].shape or size is None:
        geometry = _on_grid(full, size, pixel_mm)
    else:
        geometry = load_geometry(given, size, pixel_mm)  # scaled, as `project` scales it
    for case in scans:
        _check_shape(case, geometry, is_preset)
    return geometry


def by_geometry(scans: Sequence[ImportedCase]) -> list[list[int]]:
    """The places of the scans that can share a file."""
    places = defaultdict(list)
    for at, case in enumerate(scans):
        places[case.geometry, case.held_out and case.held_out.geometry].append(at)
    return list(places.values())


def given_shape(given: GeometrySource | None, size: int | None) -> tuple[int, int] | None:
    """The sinogram's shape as far as it is known before the truth is, to tell axes apart."""
    if given is None:
        return None
    if isinstance(given, Geometry):
        return given.sinogram_shape
    if str(given).lower() in PRESETS:
        return load_geometry(given, size).sinogram_shape
    if Path(given).is_file():  # a pipe can be read only once
        for grid in product((None, 1), (None, 1e-6)):  # the images may set either
            with contextlib.suppress(CtkitError):
                return load_geometry(given, *grid).sinogram_shape
    return 0, 0


def stated_geometry(source: SourceFile, **values: Any) -> Geometry:
    """A geometry from a file's numbers. An error in them names the file."""
    try:
        return Geometry(**values)
    except CtkitError as error:
        raise CtkitError(f"{source.name}: {error}") from None


def _own(scans: Sequence[ImportedCase]) -> Geometry:
    first = scans[0]
    for case in scans:
        if case.geometry is None:
            raise UsageError(f"{case.source.name} states no geometry. Give --geometry.")
    assert first.geometry is not None
    for case in scans:
        assert case.geometry is not None
        if case.geometry != first.geometry:
            raise CtkitError(
                f"{first.source.name} and {case.source.name} differ in geometry "
                f"({_difference(first.geometry, case.geometry)}), and a file of scans can hold "
                "only one. Give -o a folder, as in -o scans/, which gets a file for each."
            )
    return first.geometry


def _difference(a: Geometry, b: Geometry) -> str:
    for key, value in a.settings().items():
        if value != getattr(b, key):
            return f"{key} {value} against {getattr(b, key)}"
    return " against ".join(
        f"{g.views} views from {math.degrees(g.angles[0]):g} to {math.degrees(g.angles[-1]):g} "
        "degrees"
        for g in (a, b)
    )


def _on_grid(geometry: Geometry, size: int | None, pixel_mm: float | None) -> Geometry:
    if size is None and pixel_mm is None:
        return geometry
    size, pixel_mm = keeping_field(geometry.image_size * geometry.pixel_mm, size, pixel_mm)
    if same_length(pixel_mm, geometry.pixel_mm):
        pixel_mm = geometry.pixel_mm  # the measurements' hashes depend on the exact value
    return geometry.replace(image_size=size, pixel_mm=pixel_mm)


def _check_shape(case: ImportedCase, geometry: Geometry, is_preset: bool) -> None:
    if case.shape == geometry.sinogram_shape:
        return
    if case.shape[::-1] == geometry.sinogram_shape:
        way_out = "It looks transposed: give --axes bin,view, or case,bin,view for a stack."
    elif is_preset:
        way_out = "Give the --size that the preset was scaled to, or a geometry file."
    else:
        way_out = "Correct the geometry, or name the order of the axes with --axes."
    raise CtkitError(
        f"{case.source.name} holds sinograms of {case.shape[0]} x {case.shape[1]}, but the "
        f"geometry has {geometry.views} views x {geometry.bins} bins. {way_out} "
        "For images, leave out --geometry."
    )
