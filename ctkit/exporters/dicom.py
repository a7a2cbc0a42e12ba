"""DICOM CT images: a file for each case, and a series for each group.

DICOM holds 16-bit integers. An image of whole Hounsfield units comes back bit for bit. Any other
gets 65536 levels from its least to its greatest value. Values below air are kept, and NaN is
refused. An existing folder is replaced only if it holds nothing but an earlier export.
"""

import contextlib
import logging
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pydicom
from numpy.typing import NDArray
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset
from pydicom.valuerep import format_number_as_ds

from ctkit.errors import CtkitError, UsageError
from ctkit.exporters.contents import Contents, slice_positions
from ctkit.files.atomic import whole_folder
from ctkit.files.streams import Location, is_standard_stream, whole_output
from ctkit.importers.dicom.frames import NOTES_CREATOR, NOTES_GROUP
from ctkit.importers.metadata import Metadata
from ctkit.version import __version__

log = logging.getLogger(__name__)

_LEVELS = 65535
_OWN_FILE = re.compile(r"\d{6,}\.dcm")
# The standard wants these to be present, and lets them be empty.
_UNKNOWN = (
    "PatientBirthDate PatientSex StudyDate StudyTime ReferringPhysicianName AccessionNumber "
    "StudyID Manufacturer PositionReferenceIndicator SliceThickness KVP AcquisitionNumber "
    "PatientPosition Laterality"
)


def write_dicom(output: Location, contents: Contents, water: float, source: Location) -> None:
    """A folder; or one file, if the name ends in .dcm."""
    count, errors = contents.arrays[0].shape[0], list[float]()
    slices = _slices(contents, water, errors)
    if is_standard_stream(output) or str(output).lower().endswith(".dcm"):
        if count > 1:
            raise UsageError(f"DICOM needs a file for each of the {count} cases. Give -o a folder.")
        with whole_output(output, [source], "dicom") as stream:
            next(slices).save_as(stream, enforce_file_format=True)
    else:
        with whole_folder(str(output), _check_replaceable) as folder:
            for number, dataset in enumerate(slices, 1):
                dataset.save_as(folder / f"{number:06d}.dcm", enforce_file_format=True)
    if worst := max(errors):
        log.info(
            f"DICOM's 16-bit integers changed values by at most {worst:.2g} /mm "
            f"({1000 * worst / water:.2g} HU)"
        )


def _slices(contents: Contents, water: float, errors: list[float]) -> Iterator[Dataset]:
    notes, sha256 = contents.notes, contents.sha256()
    assert notes.case_id is not None and notes.group_id is not None
    members = defaultdict(list)
    for index, group in enumerate(notes.group_id):
        members[group].append(index)
    places = {
        index: (series, number, float(position))
        for series, indices in enumerate(members.values(), 1)
        for number, (index, position) in enumerate(
            zip(indices, slice_positions(notes, indices), strict=True), 1
        )
    }
    for index, image in enumerate(contents.arrays[0]):
        if not np.isfinite(image).all():
            raise CtkitError(
                f"{contents.source}: case {notes.case_id[index]} holds NaN or infinity, which "
                "DICOM cannot store. Export it in another format."
            )
        own = replace(
            notes,
            case_id=[notes.case_id[index]],
            group_id=[notes.group_id[index]],
            per_case={name: values[index : index + 1] for name, values in notes.per_case.items()},
            water=water,
            place=index,
        )
        stored, slope, intercept = _integers(image, water)
        errors.append(np.abs(_attenuation(stored * slope + intercept, water) - image).max())
        dataset = _header(own, f"{sha256} {water}", len(image), *places[index])
        dataset.set_pixel_data(stored, "MONOCHROME2", 16, generate_instance_uid=False)
        dataset.RescaleSlope, dataset.RescaleIntercept = map(_decimal, (slope, intercept))
        yield dataset


def _attenuation(hounsfield: NDArray, water: float) -> NDArray:
    return (water * (1 + hounsfield / 1000)).astype(np.float32)


def _integers(image: NDArray, water: float) -> tuple[NDArray, float, float]:
    """Whole Hounsfield units if that is exact, as for a scanner's images; else the finest steps."""
    hounsfield = 1000 * (image.astype(np.float64) / water - 1)
    whole = np.rint(hounsfield)
    if np.abs(whole).max() < 2**15 and np.array_equal(_attenuation(whole, water), image):
        return whole.astype(np.int16), 1.0, 0.0
    # Rounded first as the header will round them.
    intercept = float(_decimal(hounsfield.min()))
    slope = float(_decimal(np.ptp(hounsfield) / _LEVELS)) or 1.0
    steps = np.rint((hounsfield - intercept) / slope)
    return steps.clip(0, _LEVELS).astype(np.uint16), slope, intercept


def _decimal(value: float) -> str:
    return format_number_as_ds(float(value))


def _header(
    notes: Metadata, origin: str, size: int, series: int, number: int, position_mm: float
) -> Dataset:
    def identifier(*words: object) -> uid.UID:
        return uid.generate_uid(entropy_srcs=[origin, repr((series, *words))])

    assert notes.case_id and notes.group_id and notes.window and notes.water
    pixel_mm = notes.pixel_mm or 1.0
    corner = _decimal(-pixel_mm * (size - 1) / 2)
    low, high = (1000 * (edge / notes.water - 1) for edge in notes.window)
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    dataset.update(
        dict.fromkeys(_UNKNOWN.split())  # type: ignore[arg-type]
        | {
            "SpecificCharacterSet": "ISO_IR 192",
            "SOPClassUID": uid.CTImageStorage,
            "SOPInstanceUID": identifier("image", number),
            "StudyInstanceUID": identifier("study"),
            "SeriesInstanceUID": identifier("series"),
            "FrameOfReferenceUID": identifier("frame"),
            "Modality": "CT",
            "ImageType": ["DERIVED", "SECONDARY", "AXIAL"],
            "SoftwareVersions": f"ctkit {__version__}",
            "PatientID": _short(notes.group_id[0]),
            "PatientName": _short(notes.group_id[0]) + "^",
            "ImageComments": _short(notes.case_id[0]),
            "SeriesNumber": series,
            "InstanceNumber": number,
            "ImageOrientationPatient": [1, 0, 0, 0, 1, 0],
            "ImagePositionPatient": [corner, corner, _decimal(position_mm)],
            "PixelSpacing": [_decimal(pixel_mm)] * 2,
            "RescaleType": "HU",
            "WindowCenter": _decimal((low + high) / 2),
            "WindowWidth": _decimal(max(high - low, 1)),
        }
    )
    dataset.private_block(NOTES_GROUP, NOTES_CREATOR, create=True).add_new(1, "UT", notes.as_json())
    return dataset


def _short(text: str) -> str:
    """The text, cut to fit a DICOM name and without its separators. The notes keep all of it."""
    return re.sub(r"[\\^=\x00-\x1f]", "_", text).encode()[:63].decode(errors="ignore")


def _check_replaceable(path: Path) -> None:
    if path.exists() and not (path.is_dir() and all(map(_is_exported, path.iterdir()))):
        raise CtkitError(
            f"{path} exists and is not an earlier export, so it will not be replaced. Give -o a "
            "new folder."
        )


def _is_exported(path: Path) -> bool:
    if not _OWN_FILE.fullmatch(path.name):
        return False
    with contextlib.suppress(Exception):  # whatever pydicom cannot read is not ours
        header = pydicom.dcmread(path, stop_before_pixels=True)
        return NOTES_CREATOR in header.private_creators(NOTES_GROUP)
    return False
