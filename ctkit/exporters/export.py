"""One ctkit file of images or scans in, an outside format out."""

import contextlib
import gzip
import logging
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import IO, cast

from ctkit.caveats import Accept, checked
from ctkit.errors import CtkitError, UsageError, suggest
from ctkit.exporters.contents import Contents, contents_of
from ctkit.exporters.dicom import write_dicom
from ctkit.exporters.matlab import write_mat, write_mat73
from ctkit.exporters.nifti import write_nifti
from ctkit.exporters.npy import write_npy, write_npz
from ctkit.exporters.tiff import write_tiff
from ctkit.exporters.toml import write_toml
from ctkit.files.atomic import temporary_folder
from ctkit.files.blind import write_blind
from ctkit.files.cases import Images, Scans
from ctkit.files.hdf5 import File
from ctkit.files.streams import (
    Location,
    check_output,
    display_name,
    is_standard_stream,
    whole_output,
)
from ctkit.importers.flags import checked_water
from ctkit.units import water_in

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ExportFormat:
    endings: tuple[str, ...]
    write: Callable[[IO[bytes], Contents], None] | None = None
    has_notes: bool = True
    holds_several: bool = False


FORMATS = {
    "npy": ExportFormat((".npy",), write_npy, has_notes=False),
    "npy.gz": ExportFormat((".npy.gz",), write_npy, has_notes=False),
    "npz": ExportFormat((".npz",), write_npz, holds_several=True),
    "mat": ExportFormat((".mat",), write_mat, holds_several=True),
    "mat73": ExportFormat((".mat",), write_mat73, holds_several=True),
    "tiff": ExportFormat((".tif", ".tiff"), write_tiff),
    "nii": ExportFormat((".nii",), write_nifti),
    "nii.gz": ExportFormat((".nii.gz",), write_nifti),
    "dicom": ExportFormat((".dcm",)),
    "toml": ExportFormat((".toml",), write_toml, has_notes=False),
    "h5": ExportFormat((".h5", ".hdf5")),
}
_OTHER_NAMES = {"numpy": "npy", "matlab": "mat", "tif": "tiff", "nifti": "nii", "dcm": "dicom"}
_PARTS = ("sinogram", "truth")


@checked
def export(
    source: Location,
    output: Location,
    *,
    format: str | None = None,
    part: str | None = None,
    blind: bool = False,
    water: float | None = None,
    accept: Accept = (),
) -> None:
    """Write images or scans in one of `FORMATS`, by default the one that `output` ends in.

    `part` picks the sinogram or the truth of scans. `blind` leaves out all that entrants must not
    see. `water` is the attenuation of 0 HU in DICOM, in 1/mm: by default, the one that the
    images were imported or rebinned with.
    """
    name = _format_name(format, output, blind)
    water = None if water is None else checked_water(water)
    if part is not None and part not in _PARTS:
        raise UsageError(f"--part cannot be '{part}'. {suggest(part, _PARTS)}")
    if blind and (part == "truth" or name == "dicom"):
        raise UsageError(
            "--blind writes sinograms only, so it cannot be used with --part truth or with DICOM."
        )
    if name != "dicom":
        check_output(output, [source], "scans" if name == "h5" else name)
    if name == "h5":
        if _holds_answers(output):
            raise CtkitError(
                f"{output} holds a truth or held-out views, which a blind copy would destroy. "
                "Give -o another name, or remove the file."
            )
        write_blind(source, output)
        return
    with contextlib.ExitStack() as closing:
        path = source
        if blind:
            path = closing.enter_context(temporary_folder()) / "blind.h5"
            write_blind(source, path)
        file = _cases(closing.enter_context(File(path)))
        file.name, known = display_name(source), FORMATS[name]
        contents = contents_of(file, _part(file, name, part), known.has_notes)
        if known.write is None:
            write_dicom(output, contents, water or water_in(file.history), source)
        else:
            stream = closing.enter_context(whole_output(output, [source], name))
            if name.endswith(".gz"):  # without a name and a time, so that runs agree
                stream = cast(
                    IO[bytes], closing.enter_context(gzip.GzipFile("", "wb", 4, stream, 0))
                )
            known.write(stream, contents)
    _report(contents, name)


def _holds_answers(output: Location) -> bool:
    if is_standard_stream(output) or not Path(str(output)).is_file():
        return False
    with contextlib.suppress(CtkitError), Scans(output) as old:  # it may be empty or damaged
        return old.has_truth or old.held_out_geometry is not None
    return False


def _format_name(format: str | None, output: Location, blind: bool) -> str:
    path = "" if is_standard_stream(output) else str(output)
    fitting = [name for name, known in FORMATS.items() if path.lower().endswith(known.endings)]
    if format is not None:
        name = _OTHER_NAMES.get(word := format.lower().lstrip("."), word)
        if name not in FORMATS:
            raise UsageError(f"--format cannot be '{format}'. {suggest(format, FORMATS)}")
        name = f"{name}.gz" if f"{name}.gz" in fitting else name
        if fitting and name not in fitting:
            raise UsageError(f"--format {format} does not fit the name {path}. Change one of them.")
    elif fitting:
        name = fitting[0]
    elif blind and not Path(path).suffix:
        name = "h5"
    elif path and (path.endswith(("/", os.sep)) or Path(path).is_dir()):
        name = "dicom"
    else:
        raise UsageError(
            "the format is not known. End -o in .npy, .npz, .mat, .tif, .nii or .nii.gz, or in / "
            "for a folder of DICOM; or give --format."
        )
    if name == "h5" and not blind:
        raise UsageError("ctkit's files are HDF5 already. Give --blind, or another format.")
    return name


def _cases(file: File) -> Images | Scans:
    if file.kind not in ("images", "scans"):
        raise CtkitError(
            f"{file.name} is of kind '{file.kind}', and only images and scans are exported. "
            "For tables, use --format of the command that prints them."
        )
    return Scans(file) if file.kind == "scans" else Images(file)


def _part(file: Images | Scans, name: str, part: str | None) -> str | None:
    if isinstance(file, Images):
        if part is not None or name == "toml":
            asked = "a geometry" if part is None else "--part"
            raise UsageError(f"{file.name} holds images, and {asked} is for scans. Give scans.")
        return None
    if name == "toml":
        return "sinogram"
    if name == "dicom" and part != "truth":
        raise UsageError(
            f"{file.name} holds scans, and DICOM images cannot hold sinograms. Give --part truth, "
            "or another format."
        )
    if part is None and not FORMATS[name].holds_several:
        if file.has_truth:
            log.info(
                f"{name} holds only one array, so the truth is left out. Export it separately with "
                "--part truth."
            )
        if file.held_out_geometry:
            log.info(f"{name} holds only one array, so the held-out views are left out.")
        return "sinogram"
    return part


def _report(contents: Contents, name: str) -> None:
    if name == "toml":
        return
    count = contents.arrays[0].shape[0]
    held = " and ".join(f"{a.name} of {a.shape[1]} x {a.shape[2]}" for a in contents.arrays)
    log.info(f"{count} {'case' if count == 1 else 'cases'}: {held}")
    if FORMATS[name].has_notes:
        return
    if contents.notes.geometry is not None:
        lost = "geometry (-o geometry.toml exports it)"
    else:
        lost = (
            f"pixel size ({contents.notes.pixel_mm:.9g} mm)"
            if contents.notes.pixel_mm
            else "window"
        )
    log.info(f"{name} has no room for the ids or the {lost}; npz has")
