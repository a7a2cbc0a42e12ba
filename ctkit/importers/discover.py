"""The known formats, and the way from paths to cases.

To add a format, write a module that fits `ImportFormat` and list it in `FORMATS`. If its arrays
come without units, `image_cases` and `sinogram_cases` in `plain_arrays` do the rest.
"""

import logging
from collections.abc import Sequence
from itertools import groupby
from typing import Protocol

from ctkit.caveats import Check, refuse
from ctkit.errors import CtkitError, some
from ctkit.files.streams import display_name
from ctkit.importers import ctkit_file
from ctkit.importers.clues import Clues, tell_apart
from ctkit.importers.datasets import (
    data_exchange,
    detect2,
    helsinki,
    lodopab,
    nxtomo,
    sparse_view,
    walnut,
)
from ctkit.importers.dicom import series as dicom
from ctkit.importers.folders import files_of, refuse_odd_sizes, sort_out
from ctkit.importers.formats import raw
from ctkit.importers.formats.detect import CONTAINERS, head_of, refuse_near_misses
from ctkit.importers.patients import find_patients
from ctkit.importers.plain_arrays import PlainArrayFormat
from ctkit.importers.source import ImportedCase, Reading, SourceFile, without_copies

log = logging.getLogger(__name__)


class ImportFormat(Protocol):
    NAME: str

    def recognises(self, source: SourceFile, head: bytes) -> bool: ...
    def read(self, sources: Sequence[SourceFile], reading: Reading) -> list[ImportedCase]: ...


# A folder is read in the first of these that it holds.
FORMATS: list[ImportFormat] = [
    dicom,
    helsinki,
    walnut,
    sparse_view,
    lodopab,
    detect2,
    nxtomo,
    data_exchange,
    *map(PlainArrayFormat, CONTAINERS),
    ctkit_file,
]


def find_cases(arguments: Sequence[str], reading: Reading) -> list[ImportedCase]:
    """The cases under these paths: all images, or all sinograms."""
    found, as_truth = [], reading.as_truth
    for argument in dict.fromkeys(arguments):
        source = reading.open_files.source(argument)
        found += _in_folder(source, reading) if source.path.is_dir() else _named(source)
    cases = []
    for known, run in groupby(found, key=lambda pair: pair[0]):  # truth may be joined by order
        cases += known.read([source for _, source in run], reading)
    cases = _of_one_kind(cases, reading, as_truth)
    for case in cases:
        case.clues = case.clues or Clues(
            path=case.source.name, case_id=case.case_id, group=case.group_id
        )
    tell_apart(_clues(cases))
    for case, clues in zip(cases, _clues(cases), strict=True):
        case.case_id = clues.case_id
    cases = without_copies(cases, lambda case: case.case_id, reading)
    _check_ids(cases)
    subject = some(list(map(display_name, arguments)), 3)
    groups = find_patients(_clues(cases), reading.patients, subject) if cases else []
    for case, group in zip(cases, groups, strict=True):
        case.group_id = group
    notes = reading.skip_notes()
    if not cases:
        raise CtkitError(
            f"{', '.join(map(display_name, arguments[:3]))}: nothing to import"
            + (f", after skipping {'; '.join(notes)}" if notes else "")
            + f". Give {'images' if as_truth else 'data'} in one of these formats: {_names()}. "
            + raw.HOW_TO_STATE
        )
    for note in notes:
        log.info("skipped %s", note)
    return cases


def _clues(cases: Sequence[ImportedCase]) -> list[Clues]:
    return [case.clues for case in cases if case.clues]


def _names() -> str:
    return ", ".join(known.NAME for known in FORMATS if known.NAME != raw.NAME)


def _format_of(source: SourceFile) -> ImportFormat | None:
    head = head_of(source.path)
    candidates = [known for known in FORMATS if (known.NAME == raw.NAME) == bool(source.layout)]
    return next((known for known in candidates if known.recognises(source, head)), None)


def _named(source: SourceFile) -> list[tuple[ImportFormat, SourceFile]]:
    path, key = source.path, source.key
    if not path.stat().st_size:
        raise CtkitError(f"{source.name} is empty. Did the command or download that makes it fail?")
    refuse_odd_sizes([source])
    if (known := _format_of(source)) is None:
        refuse_near_misses(source.name, head_of(path))
        raise CtkitError(
            f"{source.name} is in none of the known formats: {_names()}. Convert it to .npy, "
            f"or leave it out; in a folder, such files are skipped. {raw.HOW_TO_STATE}"
        )
    if key is not None and (source.container is None or "" in source.contents.shapes):
        raise CtkitError(f"{path} holds no named arrays. Leave out ':/{key}'.")
    return [(known, source)]


def _in_folder(folder: SourceFile, reading: Reading) -> list[tuple[ImportFormat, SourceFile]]:
    refuse_odd_sizes(files := files_of(folder))
    found = sort_out(files, FORMATS, _format_of)
    for source, reason in found.strays.items():
        reading.skip(source, reason)
    if fault := next(filter(None, found.spoilt.values()), None):
        raise fault
    if found.spoilt:
        cause = (
            f"{len(found.spoilt)} of the files are named like the data, but are in no known format "
            "and would be left out. Did a download fail? Fetch them again, or remove them."
        )
        refuse(Check.INCOMPLETE, some([source.name for source in found.spoilt], 3), cause)
    return [(found.format, source) for source in found.data]


def _of_one_kind(cases: list[ImportedCase], reading: Reading, as_truth: bool) -> list[ImportedCase]:
    """A folder may hold scans beside their images; files that were named must agree."""
    want_sinograms = not as_truth and any(case.is_sinogram for case in cases)
    for case in cases:
        if case.is_sinogram == want_sinograms:
            continue
        fault = "a sinogram, not a truth" if as_truth else "an image amid sinograms"
        if case.source.was_named:
            way_out = "Give --truth images." if as_truth else "Leave it out, or give it as --truth."
            raise CtkitError(f"{case.source.name} is {fault}. {way_out}")
        reading.skip(case.source, fault)
    return [case for case in cases if case.is_sinogram == want_sinograms]


def _check_ids(cases: Sequence[ImportedCase]) -> None:
    first: dict[str, ImportedCase] = {}
    for case in cases:
        if (other := first.setdefault(case.case_id, case)) is not case:
            raise CtkitError(
                f"{other.source.name} and {case.source.name} hold different data under the same "
                f"id, {case.case_id}. Leave one out."
            )
