"""What an export writes: stacks that are read a case at a time, their metadata and positions."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from ctkit.caveats import caveats_in
from ctkit.files.cases import CaseFile, Images, Scans
from ctkit.files.per_case import still_true
from ctkit.files.pseudonyms import public_groups
from ctkit.importers.metadata import Metadata
from ctkit.progress import progress
from ctkit.units import WATER_PER_MM, water_in

log = logging.getLogger(__name__)

_MOST_NOTED_VALUES = 1_000_000

_LEAST_STEP_MM = 0.01


@dataclass(frozen=True)
class ExportedStack:
    name: str
    shape: tuple[int, int, int]
    rows: Callable[[Sequence[int]], NDArray]

    def __iter__(self) -> Iterator[NDArray]:
        with progress(self.name, self.shape[0]) as bar:
            for index in range(self.shape[0]):
                yield np.ascontiguousarray(self.rows([index])[0], "<f4")
                bar.update()


@dataclass(frozen=True)
class Contents:
    """`source` names the input in messages, and `sha256` is its hash."""

    arrays: list[ExportedStack]
    notes: Metadata
    source: str
    sha256: Callable[[], str]

    def labels(self) -> dict[str, str | float | list[str]]:
        """For formats with named values: what users look for stands by itself."""
        notes = self.notes
        alone = {key: getattr(notes, key) for key in ("case_id", "group_id", "units", "pixel_mm")}
        rest = replace(notes, **dict.fromkeys(alone))  # type: ignore[arg-type]
        return {key: value for key, value in alone.items() if value} | {"ctkit": rest.as_json()}


def contents_of(file: Images | Scans, part: str | None, with_notes: bool) -> Contents:
    """All that a file holds, or the `part` of scans: sinogram or truth."""
    labels, water = public_groups(file.case_ids, file.group_ids), water_in(file.history)
    notes = Metadata(
        case_id=file.case_ids,
        group_id=[labels[group] for group in file.group_ids],
        window=file.window,
        units="1/mm",
        water=None if water == WATER_PER_MM else water,
        caveats=[each.stored() for each in caveats_in(file.history)] or None,
    )
    if isinstance(file, Images):
        notes.pixel_mm = None if file.free_scale else file.pixel_mm
        shape = (len(file), file.size, file.size)
        arrays = [ExportedStack("image", shape, partial(file.images, finite=False))]
    else:
        geometry, notes.pixel_mm = file.geometry, file.geometry.pixel_mm
        truth = ExportedStack("truth", (len(file), *geometry.image_shape), file.truths)
        if part == "truth":
            file.require_truth("--part truth")
            arrays = [replace(truth, name="image")]
        else:
            notes.geometry, notes.has_truth = geometry, file.has_truth and part is None
            arrays = [
                ExportedStack("sinogram", (len(file), *geometry.sinogram_shape), file.sinograms)
            ]
            arrays += [truth] * notes.has_truth
            if part is None and (held_out := file.held_out_geometry):
                notes.held_out_angles = held_out.angles.tolist()
                shape = (len(file), *held_out.sinogram_shape)
                arrays.append(ExportedStack("held_out", shape, file.held_out))
    if with_notes:
        notes.per_case = _small_columns(file, same_sinogram=notes.geometry is not None)
    return Contents(arrays, notes, file.name, lambda: file.sha256)


def _small_columns(file: CaseFile, same_sinogram: bool) -> dict[str, NDArray]:
    columns, room, left_out = {}, _MOST_NOTED_VALUES, []
    for name in still_true(file.per_case_names, same_sinogram=same_sinogram):
        first = file.per_case(name, [0])
        is_text = first.ndim == 1 and isinstance(first[0], str)
        if (is_text or first.dtype.kind in "biuf") and first.size * len(file) <= room:
            columns[name] = file.per_case(name)
            room -= columns[name].size
        else:
            left_out.append(name)
    if left_out:
        log.warning(
            "these values in /per_case were left out, because they are too large or are not "
            f"numbers: {', '.join(left_out)}."
        )
    return columns


def slice_positions(notes: Metadata, indices: Sequence[int]) -> NDArray:
    """The slices' own positions if each has another, or else steps of one pixel."""
    own = notes.per_case.get("position_mm")
    if own is not None and own.ndim == 1 and own.dtype.kind in "fiu":
        positions = own[list(indices)].astype(np.float64)
        if np.isfinite(positions).all() and (np.diff(np.sort(positions)) >= _LEAST_STEP_MM).all():
            return positions
    return np.arange(len(indices)) * max(notes.pixel_mm or 1.0, _LEAST_STEP_MM)
