"""LoDoPaB-CT (Leuschner et al. 2021, arXiv 1910.01113): simulated low-dose parallel-beam scans."""

import math
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ctkit.caveats import Check, warn
from ctkit.checks.window import CLINICAL_WINDOW
from ctkit.errors import CtkitError
from ctkit.files.untrusted import damaged, parsing
from ctkit.geometry import Geometry
from ctkit.importers.formats import hdf5
from ctkit.importers.paths import files_below
from ctkit.importers.plain_arrays import stack_cases
from ctkit.importers.source import ImportedCase, Reading, SourceFile
from ctkit.importers.stack import open_stack
from ctkit.importers.truth import attach_truth

NAME = "LoDoPaB-CT"

_MOST_PER_M = 81.35858  # both kinds of array are divided by this
_PHOTONS = 4096.0
_CASES_IN_A_FILE = 128
_CASES = {"train": 35820, "validation": 3522, "test": 3553, "challenge": 3678}
_FILE_NAME = re.compile(rf"(?:observation|ground_truth)_({'|'.join(_CASES)})_(\d+)")
_ARCHIVE_NAME = re.compile(rf"(?:observation|ground_truth)_(?:{'|'.join(_CASES)})\.zip")
_MISFIT = 0.1  # the noise
# The stored images are DICOM slices transposed. Turned upright, they are scanned clockwise.
_GEOMETRY = Geometry(
    beam="parallel",
    angles=-(np.arange(1000) + 0.5) * math.pi / 1000,
    bins=513,
    bin_mm=260 * math.sqrt(2) / 513,
    image_size=362,
    pixel_mm=260 / 362,
)


def recognises(source: SourceFile, head: bytes) -> bool:
    return _is_archive(source) or _holds_cases(source)


def _is_archive(source: SourceFile) -> bool:
    return bool(_ARCHIVE_NAME.fullmatch(source.path.name))


def _holds_cases(source: SourceFile) -> bool:
    if source.container is not hdf5 or list(shapes := source.contents.shapes) != ["data"]:
        return False
    is_bare = source.key is not None or source.contents.is_exported
    return not is_bare and shapes["data"][1:] in (_GEOMETRY.sinogram_shape, _GEOMETRY.image_shape)


def read(sources: Sequence[SourceFile], reading: Reading) -> list[ImportedCase]:
    patients: dict[str, list[int] | None] = {}
    cases = [
        case
        for source, place in _unpacked(sources, reading)
        for case in _cases(source, place, reading, patients)
    ]
    is_unknown = not patients or None in patients.values()
    if is_unknown and reading.patients == "auto" and not reading.as_truth:
        warn(
            Check.PATIENTS,
            sources[0].argument,
            "without patient_ids_rand_PART.csv beside the LoDoPaB files, each slice is its own "
            "group. Keep to the published split, as a new one would mix patients.",
        )
    scans = [case for case in cases if case.is_sinogram]
    return attach_truth(scans, [case for case in cases if not case.is_sinogram], reading)


def _unpacked(sources: Sequence[SourceFile], reading: Reading) -> list[tuple[SourceFile, Path]]:
    """The files of cases, each with the place where the user keeps it or its archive."""
    found = []
    for source in sources:
        if not _is_archive(source):
            is_alone = Path(source.argument).is_file()
            found.append((source, Path(source.argument) if is_alone else source.path))
        elif any(other.stem.startswith(f"{source.stem}_") for other in sources):
            reading.skip(source, "unpacked already")
        else:
            folder = reading.open_files.source(source.path)
            if folder.archive is None:
                raise damaged(source.name, "it is no zip file")
            folder.argument = source.argument
            inside = map(folder.inside, files_below(folder.path))
            found += [(each, source.path) for each in inside if _holds_cases(each)]
    return found


def _cases(
    source: SourceFile, place: Path, reading: Reading, patients: dict[str, list[int] | None]
) -> list[ImportedCase]:
    is_sinogram = source.contents.shapes["data"][1:] == _GEOMETRY.sinogram_shape
    stack = open_stack(
        source, reading.open_files, "data", "case,view,bin" if is_sinogram else "case,column,row"
    )
    scale = _MOST_PER_M if is_sinogram else _MOST_PER_M / 1000
    cases = stack_cases(
        source,
        stack,
        lambda index: stack.read(index).astype(np.float64) * scale,
        window=CLINICAL_WINDOW,
    )
    for case in cases:
        if is_sinogram:
            case.is_sinogram = case.is_published = True
            case.geometry, case.misfit = _GEOMETRY, _MISFIT
            case.per_case = lambda: {"i0": _PHOTONS}
        else:
            case.spacing_mm = _GEOMETRY.pixel_mm, _GEOMETRY.pixel_mm
    if not (named := _FILE_NAME.fullmatch(source.stem)):
        return cases
    part, first = named[1], int(named[2]) * _CASES_IN_A_FILE
    if len(cases) > _CASES_IN_A_FILE or first >= _CASES[part]:
        raise CtkitError(f"{source.name} does not fit the published file of that name. Rename it.")
    cases = cases[: _CASES[part] - first]  # the last file of a part may be filled up
    if part not in patients:
        patients[part] = _patients(source, place, part, reading)
    for number, case in enumerate(cases, first):
        case.case_id = case.group_id = case.subject = f"lodopab-{part}-{number:05d}"
        if (listed := patients[part]) is not None:
            if number >= len(listed):
                raise CtkitError(
                    f"patient_ids_rand_{part}.csv ends before {source.name} does. Fetch it again."
                )
            case.group_id = f"lodopab-{part}-p{listed[number]}"
    return cases


def _patients(source: SourceFile, place: Path, part: str, reading: Reading) -> list[int] | None:
    """The publisher's list has a line for each slice, and lies beside the files or their folder."""
    for folder in [*source.path.absolute().parents[:2], *place.absolute().parents[:2]]:
        if (path := folder / f"patient_ids_rand_{part}.csv").is_file():
            reading.use(SourceFile(path, path.name, source.argument))
            with parsing(path.name):
                return np.loadtxt(path, int, encoding="utf-8-sig", ndmin=1, usecols=0).tolist()
    return None
