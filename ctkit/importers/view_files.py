"""A scan as laboratory scanners write it: one picture of the detector for each view."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ctkit.errors import CtkitError
from ctkit.importers.axes import parse_axes
from ctkit.importers.formats.container import Container, StoredArray
from ctkit.importers.metadata import Metadata
from ctkit.importers.paths import natural_order
from ctkit.importers.source import Reading, SourceFile
from ctkit.importers.stack import Stack, array_stack, chosen_array

VIEWS_FIRST = "view,case,bin"
_VIEW = 1


def are_views(sources: Sequence[SourceFile], reading: Reading) -> bool:
    """They are if --axes begins with the view, or if they fit the geometry in no other way."""
    if reading.sinogram_shape is None or len(sources) < 2 or sources[0].contents.is_exported:
        return False
    shapes = sources[0].contents.shapes
    if len(shape := shapes.get(sources[0].key or "", ())) != 2:
        return False
    if reading.axes is not None:
        roles = [role for role, _ in parse_axes(reading.axes)]
        return len(roles) == 3 and roles[0] == _VIEW
    views, bins = reading.sinogram_shape
    if shape == (views, bins) and len(sources) == views:
        raise CtkitError(
            f"{sources[0].argument}: each of the {views} files may be a sinogram or a view. Say "
            "which with --axes view,bin or --axes view,case,bin."
        )
    return shape[1] == bins and shape[0] != views and len(sources) > views / 2


def stack_of_views(sources: Sequence[SourceFile], reading: Reading) -> Stack:
    """The detector's rows are the cases. The views are in the order of the files' numbers."""
    first, *_ = sources = sorted(sources, key=lambda each: list(map(natural_order, _steps(each))))
    folder = first.path.parent
    name = first.argument if not first.was_named else f"{first.name} and the other views"
    whole = SourceFile(folder.resolve(), name, first.argument)
    whole.parts = [source.path for source in sources]
    if (views := (reading.sinogram_shape or (0,))[0]) and views != len(sources):
        raise CtkitError(
            f"{name}: there are {len(sources)} files, from {first.path.name} to "
            f"{sources[-1].path.name}, but the geometry has {views} views. Correct it, or name the "
            "views alone. Flat and dark fields go to --flat and --dark."
        )
    container = Container({"": stacked(sources)})
    return replace(array_stack(whole, container, axes=reading.axes or VIEWS_FIRST), is_volume=True)


def _steps(source: SourceFile) -> list[Path]:
    return [*reversed(source.path.parents), source.path]


def stacked(sources: Sequence[SourceFile]) -> StoredArray:
    """Files of one shape, as one array whose first axis counts them. None stays open."""
    with sources[0].open_container() as container:
        first = container.arrays[
            key := chosen_array(container, sources[0].name, sources[0].key, Metadata())
        ]

    def part(source: SourceFile, axis: int, start: int, stop: int) -> NDArray:
        with source.open_container() as container:
            if (array := container.arrays.get(key)) is None or array.shape != first.shape:
                raise CtkitError(
                    f"{source.name} differs in shape from {sources[0].name}, which has "
                    f"{first.shape}. Move it away."
                )
            return array.read(axis, start, stop)

    def read(axis: int, start: int, stop: int) -> NDArray:
        if axis:
            return np.stack([part(source, axis - 1, start, stop) for source in sources])
        return np.stack([part(source, 0, 0, first.shape[0]) for source in sources[start:stop]])

    shape = (len(sources), *first.shape)
    return StoredArray(shape=shape, dtype=first.dtype, read=read, runs=(1, *first.shape))
