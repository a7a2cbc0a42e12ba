"""DICOM CT images: slices in order, without copies, and under ids that name nobody."""

import logging
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ctkit.checks.window import CLINICAL_WINDOW
from ctkit.errors import CtkitError, NoSliceError, some
from ctkit.files.per_case import ACQUISITION
from ctkit.files.pseudonyms import pseudonym, study_label
from ctkit.importers.clues import Clues
from ctkit.importers.dicom.frames import NOT_HU, Frame, frames_of
from ctkit.importers.dicom.padding import MOST_IN_AIR_HU
from ctkit.importers.formats.detect import head_of
from ctkit.importers.identity import Identity
from ctkit.importers.source import ImportedCase, Reading, SourceFile, without_copies
from ctkit.progress import progress
from ctkit.units import to_per_mm

log = logging.getLogger(__name__)

NAME = "DICOM CT images"


def recognises(source: SourceFile, head: bytes) -> bool:
    # Old files have no preamble, and begin with an early element of group 2 or 8.
    begins_with_tag = head[:2] in (b"\x02\0", b"\x08\0") and head[3:4] == b"\0"
    return head[128:132] == b"DICM" or (begins_with_tag and b"1.2.840.10008." in head)


def read(sources: Sequence[SourceFile], reading: Reading) -> list[ImportedCase]:
    reading.private = True
    frames = _in_hounsfield_units(slices_of(sources, reading.skip), reading)
    for frame in frames:
        reading.note_water(frame.source, frame.notes.water if frame.notes else reading.water)
    # No warning: a scan that is simulated from such a slice still has it as its exact truth.
    if lossy := list(dict.fromkeys(frame.source.name for frame in frames if frame.is_lossy)):
        log.info(f"{some(lossy, 3)}: marked as compressed with loss.")
    places = {_case(frame, reading.water): _place(frame) for frame in frames}
    return without_copies(places, places.__getitem__, reading)


def _in_hounsfield_units(frames: Sequence[Frame], reading: Reading) -> list[Frame]:
    """Values without a unit count if they show air, unless the study has slices that state HU."""
    unstated = defaultdict(list)
    for frame in frames:
        if not frame.states_hu:
            unstated[frame.identity.group, frame.source.path.parent, frame.identity.study].append(
                frame
            )
    if unstated and reading.units == "hu":
        reading.settings["units"] = "hu"
        return list(frames)
    stated, left_out = (
        {(f.identity.group, f.identity.study) for f in frames if f.states_hu},
        set[int](),
    )
    for (group, _, study), own in unstated.items():
        low = np.percentile(own[len(own) // 2].hounsfield(), 1)
        if (group, study) in stated or low > MOST_IN_AIR_HU:
            left_out |= set(map(id, own))
            for frame in own:
                reading.skip(frame.source, f"{NOT_HU}, unless --units hu says so")
    return [frame for frame in frames if id(frame) not in left_out]


def among(
    sources: Sequence[SourceFile], skip: Callable[[SourceFile, str], None]
) -> list[SourceFile]:
    """The DICOM files. `skip` is told of the others."""
    found = []
    for source in sources:
        if source.path.is_file() and recognises(source, head_of(source.path)):
            found.append(source)
        else:
            skip(source, "no DICOM")
    return found


def slices_of(
    sources: Sequence[SourceFile], skip: Callable[[SourceFile, str], None]
) -> list[Frame]:
    """The axial CT slices in order. `skip` is told of all else."""
    frames = []
    with progress("headers", len(sources), "file") as bar:
        for source in sources:
            for frame in frames_of(source):
                if isinstance(frame, str):
                    skip(source, frame)
                else:
                    frames.append(frame)
                    source.history = frame.notes.history() if frame.notes else ()
            bar.update()
    return list(_in_order(frames))


def one_series(sources: Sequence[SourceFile], name: str) -> list[Frame]:
    """The slices in order, which must be alike. `name` is that of their file or folder."""
    reasons: set[str] = set()
    frames = slices_of(among(sources, lambda *_: None), lambda _, reason: reasons.add(reason))
    if not frames:
        skipped = f" (skipped: {', '.join(sorted(reasons))})" if reasons else ""
        raise NoSliceError(f"{name} holds no axial DICOM CT slice{skipped}. Name a file of images.")
    first = frames[0]
    for frame in frames:
        if frame.shape != first.shape or (frame.notes is None) != (first.notes is None):
            raise CtkitError(
                f"{first.source.name} and {frame.source.name} differ in size or origin. "
                "Keep one series in the folder."
            )
    return frames


def exported_values(frame: Frame) -> NDArray:
    """A slice from `export` in 1/mm. It has no padding, so values below air are its own."""
    assert frame.notes is not None and frame.notes.water is not None
    return frame.notes.water * (1 + frame.hounsfield() / 1000)


def _place(frame: Frame) -> tuple[str, str, float]:
    """Where a slice lies. Two with the same place and the same values are one."""
    has_position = math.isfinite(frame.position_mm)
    along = round(frame.position_mm, 3) + 0.0 if has_position else frame.instance_number
    return frame.identity.group, frame.series_uid, along


def position_of(frame: Frame) -> tuple[str, str, bool, float, float, Identity]:
    """The fields of a `SlicePosition`."""
    group, series_uid, along = _place(frame)
    # Not a running number, so that a slice keeps its id when only part of its series is imported.
    instance = frame.instance_uid or frame.source.sha256
    own = pseudonym(10, "slice", series_uid, instance, frame.index, along)
    study = study_label(frame.identity.study)
    case_id = f"{study}-{pseudonym(4, 'series', series_uid)}-{own}"
    return case_id, group, bool(frame.identity.known_as), frame.position_mm, along, frame.identity


def per_case_of(frame: Frame) -> dict[str, Any]:
    series = pseudonym(10, "series", frame.series_uid)
    return {"position_mm": frame.position_mm, ACQUISITION: frame.acquisition.stored(series)}


def _in_order(frames: Sequence[Frame]) -> Iterator[Frame]:
    """The series in the order of their paths, which the user controls, and each by position."""
    series = defaultdict(list)
    for frame in frames:
        is_exported = frame.notes is not None  # these go back into the order of their file
        key = frame.source.path.parent if is_exported else (frame.identity.group, frame.series_uid)
        series[key].append(frame)
    for slices in series.values():
        yield from sorted(
            slices, key=lambda f: (f.notes.place if f.notes else 0, _place(f), f.instance_number)
        )


def _case(frame: Frame, water: float) -> ImportedCase:
    if (notes := frame.notes) is not None:
        assert notes.case_id is not None and notes.group_id is not None
        return ImportedCase(
            source=frame.source,
            case_id=notes.case_id[0],
            group_id=notes.group_id[0],
            shape=frame.shape,
            spacing_mm=notes.spacing_mm(frame.spacing_mm),
            read=lambda: exported_values(frame),
            window=notes.window or CLINICAL_WINDOW,
            per_case=lambda: {key: values[0] for key, values in notes.per_case.items()},
        )
    case_id, group, *_ = position_of(frame)
    return ImportedCase(
        source=frame.source,
        case_id=case_id,
        group_id=group,
        shape=frame.shape,
        spacing_mm=frame.spacing_mm,
        read=lambda: to_per_mm(frame.hounsfield(), "hu", water),
        window=CLINICAL_WINDOW,
        per_case=lambda: per_case_of(frame),
        clues=Clues(path=frame.source.name, case_id=case_id, identity=frame.identity),
    )
