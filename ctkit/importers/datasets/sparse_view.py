"""The DL-Sparse-View CT challenge (Sidky and Pan, arXiv 2109.09640): gzipped NumPy stacks.

FBP128 files are skipped unless they are imported by themselves. Renamed files are recognised by
their shape and first image, and paired by order.
"""

import re
from collections.abc import Sequence

import numpy as np

from ctkit.errors import CtkitError
from ctkit.files.untrusted import damaged
from ctkit.importers.formats import npy
from ctkit.importers.formats.packed import GZIP
from ctkit.importers.plain_arrays import image_cases, sinogram_cases
from ctkit.importers.source import ImportedCase, OpenFiles, Reading, SourceFile
from ctkit.importers.stack import open_stack
from ctkit.importers.truth import attach_truth
from ctkit.presets import preset

NAME = "DL-Sparse-View challenge"

_PUBLISHED = preset("breast")
_FILE_NAME = re.compile(r"(sinogram|phantom|fbp128)_(batch\d+|validation|test)", re.IGNORECASE)
_TISSUE_PER_CM = (0.18, 0.25)
_EMPTY_BEYOND_MM = 83
_MISFIT = 0.005  # of the challenge's exact intersection lengths against ctkit's interpolation


def recognises(source: SourceFile, head: bytes) -> bool:
    if (
        source.container is None
        and _FILE_NAME.fullmatch(source.stem)
        and ".npy" in source.path.suffixes
    ):
        raise damaged(source.name, "it is no NumPy file")  # a failed download, not a stray file
    if source.container is not npy or len(shape := _shape(source)) != 3:
        return False
    if _FILE_NAME.fullmatch(source.stem):
        return True
    if not head.startswith(GZIP):
        return False
    return shape[1:] == _PUBLISHED.sinogram_shape or _image_role(source) is not None


def read(sources: Sequence[SourceFile], reading: Reading) -> list[ImportedCase]:
    found: dict[str, list[ImportedCase]] = {"sinogram": [], "phantom": [], "fbp128": []}
    roles = {source: _role(source) for source in sources}
    for source, role in roles.items():
        if role == "fbp128" and set(roles.values()) != {role}:
            reading.skip(source, "the organisers' FBP; import it by itself")
            continue
        stack, (_, rows, columns) = open_stack(source, reading.open_files), _shape(source)
        # Scaled copies of the challenge follow the preset.
        size = columns // 2 if role == "sinogram" else columns
        geometry = preset("breast", size or 1)
        if (rows, columns) != (geometry.sinogram_shape if role == "sinogram" else (size, size)):
            raise CtkitError(
                f"{source.name} has the shape {_shape(source)}, unlike the challenge's file of "
                "that name. Fetch it again, or rename it to import it as a bare array."
            )
        if role == "sinogram":
            misfit = _MISFIT * _PUBLISHED.image_size / size
            cases = sinogram_cases(
                source, stack, None, reading, geometry=geometry, is_published=True, misfit=misfit
            )
        else:
            spacing_mm = (geometry.pixel_mm, geometry.pixel_mm)
            cases = image_cases(source, stack, reading, "1/cm", spacing_mm=spacing_mm)
        if named := _FILE_NAME.fullmatch(source.stem):
            for index, case in enumerate(cases):
                case.subject = f"{named[2].lower()}, case {index} of {len(cases)}"
        found[role] += cases
    return attach_truth(found["sinogram"], found["phantom"] or found["fbp128"], reading)


def _shape(source: SourceFile) -> tuple[int, ...]:
    return source.contents.shapes.get("", ())


def _role(source: SourceFile) -> str:
    if named := _FILE_NAME.fullmatch(source.stem):
        return named[1].lower()
    return _image_role(source) or "sinogram"


def _image_role(source: SourceFile) -> str | None:
    """A renamed file of images is known by its first: a disc of breast tissue in 1/cm."""
    if _shape(source)[1:] != _PUBLISHED.image_shape:
        return None
    with OpenFiles() as files:
        image = open_stack(source, files).read(0)
    radius = np.hypot(*_PUBLISHED.pixel_centers_mm())
    low, high = np.percentile(image[radius < 75], [25, 75])
    around = np.abs(image[radius > _EMPTY_BEYOND_MM])
    if not (_TISSUE_PER_CM[0] < low <= high < _TISSUE_PER_CM[1] and around.mean() < low / 10):
        return None
    return "phantom" if around.max() < 1e-6 else "fbp128"
