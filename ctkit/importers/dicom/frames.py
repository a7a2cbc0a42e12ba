"""One DICOM file: what its header says about each frame, and the frames in Hounsfield units."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from numpy.typing import NDArray
from pydicom import Dataset, uid
from pydicom.encaps import get_frame
from pydicom.errors import InvalidDicomError
from pydicom.filereader import read_file_meta_info
from pydicom.pixels import pixel_array

from ctkit.files.untrusted import check_stack_size, isolated, parsing
from ctkit.importers.acquisition import Acquisition, acquisition_of
from ctkit.importers.dicom.padding import in_hounsfield_units
from ctkit.importers.identity import Identity
from ctkit.importers.metadata import Metadata, read_metadata
from ctkit.importers.planes import Plane, dicom_plane
from ctkit.importers.source import SourceFile

# pydicom's GDCM plug-in reads neither 12-bit JPEG nor high-throughput JPEG 2000.
_OTHER_DECODERS = {uid.JPEGExtended12Bit: "jpeg8_decode"} | dict.fromkeys(
    (uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.HTJ2K), "jpeg2k_decode"
)

_CT_IMAGES = {
    uid.CTImageStorage,
    uid.EnhancedCTImageStorage,
    uid.LegacyConvertedEnhancedCTImageStorage,
}
# What ITK and GDCM write for an image that is not said to be CT.
_CAPTURES = {
    uid.SecondaryCaptureImageStorage,
    uid.MultiFrameGrayscaleWordSecondaryCaptureImageStorage,
}
NOT_HU = "not in Hounsfield units"
_LEAST_AXIAL = math.cos(math.radians(31))  # gantries tilt by up to 30 degrees
_FOCAL_ANGLE = (0x7031, 0x1001)  # marks DICOM-CT-PD
PROJECTIONS = "projections, not a CT image"
NOTES_GROUP, NOTES_CREATOR = 0x0071, "ctkit"  # the private block that `export` writes


def read_dataset(path: Path, defer_size: int | None = None) -> pydicom.FileDataset:
    dataset = pydicom.dcmread(path, defer_size=defer_size, force=True)
    if "TransferSyntaxUID" not in dataset.file_meta:  # old files begin without a file header
        is_implicit = dataset.original_encoding[0]
        dataset.file_meta.TransferSyntaxUID = (
            uid.ImplicitVRLittleEndian if is_implicit else uid.ExplicitVRLittleEndian
        )
    return dataset


def check_deflated(path: Path, name: str) -> None:
    """pydicom unpacks a deflated file whole, so it is first tried where memory is limited."""
    if _syntax(path) == uid.DeflatedExplicitVRLittleEndian:
        isolated(name, _try_reading, path.absolute())


def _try_reading(path: Path) -> None:
    read_dataset(path)


def _syntax(path: Path) -> uid.UID | None:
    try:
        return read_file_meta_info(path).get("TransferSyntaxUID")
    except InvalidDicomError:  # no preamble
        return None


def stored_pixels(path: Path, index: int | None) -> NDArray:
    """`index` is the frame of a multi-frame file."""
    if (syntax := _syntax(path)) in _OTHER_DECODERS:
        return _decoded(read_dataset(path), index or 0, _OTHER_DECODERS[syntax])
    if index is None or syntax in (None, uid.DeflatedExplicitVRLittleEndian):
        return pixel_array(read_dataset(path), index=index)
    return pixel_array(path, index=index)  # reads this frame alone


def _decoded(dataset: pydicom.Dataset, index: int, decoder: str) -> NDArray:
    import imagecodecs

    count = int(dataset.get("NumberOfFrames") or 1)
    frame = get_frame(dataset.PixelData, index, number_of_frames=count)
    values = getattr(imagecodecs, decoder)(frame)
    if not dataset.PixelRepresentation or values.dtype.kind == "i":
        return values
    spare = 16 - int(dataset.BitsStored)  # the code stream knows no sign
    return (values.astype("u2") << spare).view("i2") >> spare


@dataclass(frozen=True, kw_only=True)
class Frame:
    """An axial CT slice. `index` is its place in a multi-frame file, and None in any other."""

    source: SourceFile
    index: int | None
    identity: Identity
    series_uid: str
    instance_uid: str
    instance_number: int
    position_mm: float
    plane: Plane | None
    shape: tuple[int, int]
    spacing_mm: tuple[float, float]
    slope: float
    intercept: float
    padding: int | None
    acquisition: Acquisition
    is_lossy: bool
    is_compressed: bool = False
    states_hu: bool = True
    """ITK and GDCM call any values unspecified, even a scanner's that they only write back."""
    notes: Metadata | None = None

    @property
    def patient_id(self) -> str:
        return self.identity.patient_id

    def hounsfield(self) -> NDArray:
        with parsing(self.source.name):
            if self.is_compressed:
                stored = isolated(
                    self.source.name, stored_pixels, self.source.path.absolute(), self.index
                )
            else:
                stored = stored_pixels(self.source.path, self.index)
            if stored.shape != self.shape:
                raise ValueError(f"its pixels have the shape {stored.shape}, not {self.shape}")
        if self.notes is not None:
            return stored.astype(np.float64) * self.slope + self.intercept
        return in_hounsfield_units(stored, self.slope, self.intercept, self.padding)


def frames_of(source: SourceFile) -> list[Frame | str]:
    """Each frame of a file, or in its place the reason why it is no axial CT slice."""
    with parsing(source.name):
        check_deflated(source.path, source.name)
        header = read_dataset(source.path, defer_size=1024)
        # Both places count, as the second may be cut off in the middle.
        classes = {header.file_meta.get("MediaStorageSOPClassUID"), header.get("SOPClassUID")}
        classes -= {None, ""}
        if _FOCAL_ANGLE in header:
            return [PROJECTIONS]
        if not len(header):
            raise ValueError("its header ends early")
        is_ct = classes & _CT_IMAGES if classes else header.get("Modality") == "CT"
        if not is_ct and not (classes & _CAPTURES and _is_captured_ct(header)):
            return ["not a CT image"]
        if "PixelData" not in header:
            raise ValueError("it has no pixels")
        count = int(header.get("NumberOfFrames") or 1)
        if count < 1:
            raise ValueError(f"it states {count} frames")
        check_stack_size(source.name, count, int(header.Rows), int(header.Columns))
        return [_frame(source, header, index, count) for index in range(count)]


def _is_captured_ct(header: Dataset) -> bool:
    """A screenshot, such as a dose report, has no pixel size."""
    keys = ("NominalScannedPixelSpacing", "PixelSpacing", "SharedFunctionalGroupsSequence")
    is_grey = header.get("BitsAllocated", 0) >= 16 and header.get("SamplesPerPixel") == 1
    return is_grey and header.get("Modality") in ("CT", "OT") and any(key in header for key in keys)


def _frame(source: SourceFile, header: Dataset, index: int, count: int) -> Frame | str:
    def get(group: str, keyword: str) -> Any:
        return frame_value(header, index, group, keyword)

    kinds = get("CTImageFrameTypeSequence", "FrameType") or header.get("ImageType") or []
    kinds = {kind.strip().upper() for kind in ([kinds] if isinstance(kinds, str) else kinds)}
    if "LOCALIZER" in kinds:
        return "a localiser"
    if kinds & {"MIP", "MINIP"}:
        return "an intensity projection"
    cosines = get("PlaneOrientationSequence", "ImageOrientationPatient") or [1, 0, 0, 0, 1, 0]
    normal = np.cross(*np.array(cosines, dtype=np.float64).reshape(2, 3))
    if not abs(normal[2]) >= _LEAST_AXIAL:
        return "not axial"
    slope, intercept, unit = (
        get("PixelValueTransformationSequence", f"Rescale{part}")
        for part in ("Slope", "Intercept", "Type")
    )
    unit = str(unit or "HU").strip().upper()
    states_hu = unit == "HU" or unit.startswith("HOUNSFIELD")
    # A scanner's own enhanced files mean it when they say so, as for a map of perfusion.
    may_be_hu = unit == "US" and not get("CTImageFrameTypeSequence", "FrameType")
    is_grey = header.get("SamplesPerPixel", 1) == 1
    if not ((states_hu or may_be_hu) and slope and intercept is not None and is_grey):
        return NOT_HU
    spacing = get("PixelMeasuresSequence", "PixelSpacing") or header.get(
        "NominalScannedPixelSpacing"
    )
    spacing = np.array(spacing or [], dtype=np.float64)
    if spacing.shape != (2,) or not (np.isfinite(spacing) & (spacing > 0)).all():
        return "no pixel size"
    if corner := get("PlanePositionSequence", "ImagePositionPatient"):
        # The position grows towards the head, whichever way the rows and columns run.
        position = np.array(corner, dtype=np.float64) @ normal * np.sign(normal[2])
    else:
        position = math.nan
    padding = header.get("PixelPaddingValue")
    return Frame(
        source=source,
        index=index if count > 1 else None,
        identity=Identity(
            patient_id=_text(header, "PatientID"),
            name=_text(header, "PatientName"),
            birth_date=_text(header, "PatientBirthDate"),
            study=_text(header, "StudyInstanceUID")
            or _text(header, "SeriesInstanceUID")
            or source.sha256,
        ),
        series_uid=_text(header, "SeriesInstanceUID"),
        instance_uid=_text(header, "SOPInstanceUID"),
        instance_number=int(header.get("InstanceNumber") or 0),
        position_mm=float(position) + 0.0,
        plane=dicom_plane(corner, cosines, spacing),
        shape=(int(header.Rows), int(header.Columns)),
        spacing_mm=(float(spacing[0]), float(spacing[1])),
        slope=float(slope),
        intercept=float(intercept),
        padding=padding if isinstance(padding, int) else None,
        acquisition=acquisition_of(get),
        is_lossy=_text(header, "LossyImageCompression") == "01",
        is_compressed=header.file_meta.TransferSyntaxUID.is_compressed,
        states_hu=states_hu and header.get("SOPClassUID") not in _CAPTURES,
        notes=_notes(source, header) if count == 1 else None,
    )


def _notes(source: SourceFile, header: Dataset) -> Metadata | None:
    if NOTES_CREATOR not in header.private_creators(NOTES_GROUP):
        return None
    text = header.private_block(NOTES_GROUP, NOTES_CREATOR)[1].value
    notes = read_metadata({"ctkit": text}, source.name)
    notes.check_count(source.name, 1)
    if None in (notes.case_id, notes.group_id, notes.water, notes.place):
        raise ValueError("its notes are incomplete")
    return notes


def frame_value(header: Dataset, index: int, group: str, keyword: str) -> Any:
    """Enhanced files keep a value with the frame or with all frames; others keep it on top."""
    per_frame = header.get("PerFrameFunctionalGroupsSequence")
    holders = [per_frame[index]] if per_frame else []
    for holder in [*holders, *(header.get("SharedFunctionalGroupsSequence") or [])]:
        for item in holder.get(group) or []:
            if item.get(keyword) is not None:
                return item.get(keyword)
    return header.get(keyword)


def _text(header: Dataset, keyword: str) -> str:
    return str(header.get(keyword) or "").strip()
