"""The known formats, and the way from paths to cases.

To add a format, write a module that fits `ImportFormat` and list it in `FORMATS`. If its arrays
come without units, `image_cases` and `sinogram_cases` in `plain_arrays` do the rest.
"""

import logging
from collections.abc import Sequence
from itertools import groupby
from typing import Protocol

from ctkit.checks.ids import patients
from ctkit.errors import CtkitError, some
from ctkit.files.streams import display_name
from ctkit.importers import ctkit_file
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
from ctkit.importers.formats.detect import CONTAINERS, head_of, refuse_near_misses
from ctkit.importers.paths import files_below
from ctkit.importers.plain_arrays import PlainArrayFormat
from ctkit.importers.source import ImportedCase, Reading, SourceFile, without_copies

log = logging.getLogger(__name__)


class ImportFormat(Protocol):
    NAME: str

    def recognises(self, source: SourceFile, head: bytes) -> bool: ...
    def read(self, sources: Sequence[SourceFile], reading: Reading) -> list[ImportedCase]: ...


# A folder is read in the first format that it holds: masks saved beside DICOM slices are strays.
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
    cases = without_copies(cases, lambda case: case.case_id, reading)
    _check_ids(cases)
    _check_groups(cases)
    notes = reading.skip_notes()
    if not cases:
        raise CtkitError(
            f"{', '.join(map(display_name, arguments[:3]))}: nothing to import"
            + (f", after skipping {'; '.join(notes)}" if notes else "")
            + f". Give {'images' if as_truth else 'data'} in one of these formats: {_names()}."
        )
    for note in notes:
        log.info("skipped %s", note)
    return cases


def _names() -> str:
    return ", ".join(known.NAME for known in FORMATS)


def _format_of(source: SourceFile) -> ImportFormat | None:
    head = head_of(source.path)
    return next((known for known in FORMATS if known.recognises(source, head)), None)


def _named(source: SourceFile) -> list[tuple[ImportFormat, SourceFile]]:
    path, key = source.path, source.key
    if not path.stat().st_size:
        raise CtkitError(f"{source.name} is empty. Did the command or download that makes it fail?")
    if (known := _format_of(source)) is None:
        refuse_near_misses(source.name, head_of(path))
        raise CtkitError(
            f"{source.name} is in none of the known formats: {_names()}. Convert it to .npy, "
            "or leave it out; in a folder, such files are skipped."
        )
    if key is not None and (source.container is None or "" in source.contents.shapes):
        raise CtkitError(f"{path} holds no named arrays. Leave out ':/{key}'.")
    return [(known, source)]


def _in_folder(folder: SourceFile, reading: Reading) -> list[tuple[ImportFormat, SourceFile]]:
    sources = list(map(folder.inside, files_below(folder.path)))
    formats: dict[SourceFile, ImportFormat | None] = dict.fromkeys(sources)
    faults: dict[SourceFile, CtkitError] = {}
    for source in sources:
        try:
            formats[source] = _format_of(source) if source.path.is_file() else None
        except CtkitError as error:
            faults[source] = error
    present = set(formats.values())
    chosen = next((known for known in FORMATS if known in present), None)
    kept = [(known, source) for source, known in formats.items() if known and known is chosen]
    # A damaged file may be one of the data, unless it is in quite another format.
    containers = {source.container for _, source in kept} - {None}
    endings = {source.path.suffix for _, source in kept} - {""}
    lookalikes = []
    parts = {part for _, source in kept for part in source.parts}
    for source, known in formats.items():
        if source.path in parts:
            continue
        if source in faults:
            if not kept or source.container in containers or source.path.suffix in endings:
                raise faults[source]
            reading.skip(source, "damaged, and in another format")
        elif known is None or chosen is None:
            reading.skip(source, "no data in a known format")
            if source.path.suffix in endings and not source.path.name.startswith("."):
                lookalikes.append(source.name)
        elif known is not chosen:
            reading.skip(source, f"{known.NAME} amid {chosen.NAME}")
    if lookalikes:
        log.warning(
            "%s: named like the data, but in no known format. Did a download fail?",
            some(lookalikes, 3),
        )
    return kept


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


def _check_groups(cases: Sequence[ImportedCase]) -> None:
    names = some(list(dict.fromkeys(case.source.name for case in cases)), 3)
    groups = patients(names, [case.case_id for case in cases], [case.group_id for case in cases])
    for case, group in zip(cases, groups, strict=True):
        case.group_id = group
