"""Arrays whose units and geometry come from the flags, or from the notes that `export` left."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ctkit.caveats import Check, found, warn, warned_names
from ctkit.checks.problems import refuse_or_warn
from ctkit.checks.values import image_problem
from ctkit.checks.window import CLINICAL_WINDOW
from ctkit.errors import CtkitError, UsageError
from ctkit.importers.bare_units import BareUnits, rescaled
from ctkit.importers.fields import flagged_correction
from ctkit.importers.paths import split_path
from ctkit.importers.source import ImportedCase, Reading, SourceFile, give_labels
from ctkit.importers.stack import Stack, open_stack
from ctkit.importers.view_files import VIEWS_FIRST, are_views, stack_of_views
from ctkit.units import WATER_PER_MM, to_per_mm


class PlainArrayFormat:
    def __init__(self, container: Any) -> None:
        self.container, self.NAME = container, container.NAME

    def recognises(self, source: SourceFile, head: bytes) -> bool:
        if source.container is not self.container:
            return False
        return source.key is not None or not source.contents.is_ctkit

    def read(self, sources: Sequence[SourceFile], reading: Reading) -> list[ImportedCase]:
        reading.private = True
        if reading.axes is not None:
            reading.settings["truth_axes" if reading.as_truth else "axes"] = reading.axes
        if stated := sources[0].layout:
            reading.settings["truth_layout" if reading.as_truth else "layout"] = str(stated)
        fields = [split_path(path)[0].resolve() for path in (reading.flat, reading.dark) if path]
        sources = [
            source
            for source in sources
            if source.was_named or not any(map(source.path.resolve().is_relative_to, fields))
        ]
        if are_views(sources, reading):
            reading.other_sources += sources
            stacks = [stack_of_views(sources, reading)]
        else:
            layout = None, reading.axes, reading.sinogram_shape
            stacks = [open_stack(source, reading.open_files, *layout) for source in sources]
        give_labels(stack.source for stack in stacks)
        images = [stack for stack in stacks if not _holds_sinograms(stack, reading)]
        bare = BareUnits(reading.units, reading.scale, reading.offset, infers_hu=True)
        units, cases = bare.units_of(images) or "1/mm", []
        for stack in stacks:
            own = _cases(stack, reading, units)
            ids = stack.case_ids(stack.source.label or "")
            clues = dict(zip(ids, stack.clues(ids, not own[0].is_sinogram), strict=True))
            for case in own:
                case.clues = clues[case.case_id]
            cases += own
        return cases


def _holds_sinograms(stack: Stack, reading: Reading) -> bool:
    return stack.metadata.geometry is not None or reading.sinogram_shape is not None


def _cases(stack: Stack, reading: Reading, usual_units: str) -> list[ImportedCase]:
    source, notes = stack.source, stack.metadata
    if stack.orientation_warning:
        warn(Check.ORIENTATION, source.name, stack.orientation_warning)
    if notes.is_exported and (notes.water or reading.water != WATER_PER_MM):
        reading.note_water(source, notes.water if reading.water == WATER_PER_MM else reading.water)
    if not _holds_sinograms(stack, reading):
        return image_cases(source, stack, reading, usual_units)
    truths = []
    if notes.has_truth and notes.geometry is not None:
        truths = image_cases(source, open_stack(source, reading.open_files, "truth"), reading)
        if reading.as_truth:
            return truths
    axes = reading.axes or (VIEWS_FIRST if source.path.is_dir() else None)
    correct = flagged_correction(source, reading, stack.shape, axes=axes)
    scans = sinogram_cases(source, stack, correct, reading, geometry=notes.geometry)
    if notes.geometry is not None and scans[0].shape != notes.geometry.sinogram_shape:
        raise CtkitError(
            f"{source.name} holds sinograms of {scans[0].shape}, which its geometry does not fit. "
            "Save the array alone, and give --geometry."
        )
    for scan, truth in zip(scans, _chosen_rows(truths, source, reading), strict=False):
        scan.truth = truth
    if notes.geometry is not None and notes.held_out_angles is not None:
        geometry = notes.geometry.replace(angles=notes.held_out_angles)
        views = open_stack(source, reading.open_files, "held_out", None, geometry.sinogram_shape)
        held_out = sinogram_cases(source, views, correct, reading, geometry=geometry)
        for scan, own in zip(scans, held_out, strict=True):
            scan.held_out = own
    return scans


def image_cases(
    source: SourceFile,
    stack: Stack,
    reading: Reading,
    usual_units: str = "1/mm",
    **fields: Any,
) -> list[ImportedCase]:
    """The images of a stack. `fields` are what the caller knows better of each case."""
    units = reading.settings["units"] = reading.units or stack.units or usual_units
    if units == "hu":
        reading.note_water(source, reading.water)
    if stack.units not in (None, units):
        cause = f"The file says that it is in {stack.units}, but --units {units} counts."
        warn(Check.VALUES, source.name, cause)
    _record_scale(reading)

    def read(index: int) -> NDArray:
        values = rescaled(stack.read(index), reading.scale, reading.offset)
        if units == "hu" and index == 0:
            _check_air(source, values)
        return to_per_mm(values, units, reading.water)

    window = stack.metadata.window or (CLINICAL_WINDOW if units == "hu" else None)
    own = {"spacing_mm": stack.spacing_mm, "window": window}
    return stack_cases(source, stack, read, **own | fields)


def _check_air(source: SourceFile, hounsfield: NDArray) -> None:
    """Check values in HU, which the other checks never see. A folder gets only one warning."""
    if np.isfinite(hounsfield).all() and Check.VALUES not in warned_names(found()):
        refuse_or_warn(source.name, [image_problem(hounsfield, "hu")])


def sinogram_cases(
    source: SourceFile,
    stack: Stack,
    correct: Callable[[NDArray, int], NDArray] | None,
    reading: Reading,
    **fields: Any,
) -> list[ImportedCase]:
    """The sinograms of a stack. `correct` makes line integrals of a case's values."""
    if is_scaled := correct is None and not reading.has_truth_flag:
        _record_scale(reading)

    def read(index: int) -> NDArray:
        values = stack.read(index)
        if is_scaled:
            values = rescaled(values, reading.scale, reading.offset)
        return correct(values, index) if correct and np.isfinite(values).all() else values

    fields = {"is_sinogram": True, "window": stack.metadata.window} | fields
    return _chosen_rows(stack_cases(source, stack, read, **fields), source, reading)


def _record_scale(reading: Reading) -> None:
    given = {"scale": reading.scale, "offset": reading.offset}
    reading.settings |= {key: value for key, value in given.items() if value is not None}


def _chosen_rows(
    cases: list[ImportedCase], source: SourceFile, reading: Reading
) -> list[ImportedCase]:
    if (rows := reading.rows) is None or not cases:
        return cases
    if rows[-1] >= len(cases):
        raise UsageError(f"{source.name} has the rows 0 to {len(cases) - 1}. Correct --rows.")
    reading.settings["rows"] = [rows.start, rows.stop, rows.step]
    return [cases[row] for row in rows]


def stack_cases(
    source: SourceFile, stack: Stack, read: Callable[[int], NDArray], **fields: Any
) -> list[ImportedCase]:
    notes = stack.metadata
    # The hash tells apart different files of one name.
    label = source.label or "-".join(filter(None, [source.stem, source.key, source.sha256[:8]]))
    ids = stack.case_ids(label)
    groups = notes.group_id or ([label] * len(ids) if stack.is_volume else ids)

    def per_case(index: int) -> dict[str, Any]:
        return {key: values[index] for key, values in notes.per_case.items()}

    return [
        ImportedCase(
            source=source,
            case_id=case_id,
            group_id=groups[index],
            shape=stack.shape[1:],
            read=partial(read, index),
            per_case=partial(per_case, index),
            **fields,
        )
        for index, case_id in enumerate(ids)
    ]
