"""One DICOM-CT-PD file (Chen et al. 2015, Med. Phys. 42:6964), which holds one view.

A scan has tens of thousands, so only the few raw elements that matter are taken from each.
"""

import io
import math
import os
import struct
from collections.abc import Mapping
from typing import Any, NamedTuple

from pydicom import uid
from pydicom.filereader import data_element_generator

from ctkit.errors import CtkitError


class Field(NamedTuple):
    """Under implicit VR a file does not tell a private element's type, so `vr` does."""

    tag: int
    vr: str
    meaning: str
    default: Any = None

    def __str__(self) -> str:
        return f"{self.meaning} ({self.tag >> 16:04X},{self.tag & 0xFFFF:04X})"


SHARED = {
    "series": Field(0x0020000E, "text", "the series UID", ""),
    "patient": Field(0x00100020, "text", "the patient ID", ""),
    "height": Field(0x00280010, "US", "Rows"),
    "width": Field(0x00280011, "US", "Columns"),
    "bits": Field(0x00280100, "US", "the bits allocated", 16),
    "signed": Field(0x00280103, "US", "the pixel representation", 0),
    "frames": Field(0x00280008, "DS", "the number of frames", 1),
    "channel_mm": Field(0x70291002, "FL", "the channel pitch"),
    "row_mm": Field(0x70291006, "FL", "the row pitch"),
    "shape": Field(0x7029100B, "text", "the detector's shape", "CYLINDRICAL"),
    "rows": Field(0x70291010, "US", "the number of detector rows"),
    "channels": Field(0x70291011, "US", "the number of channels"),
    "radius_mm": Field(0x70311003, "FL", "the focal centre's radius"),
    "detector_mm": Field(0x70311031, "FL", "the distance to the detector"),
    "central": Field(0x70311033, "FL2", "the central element"),
    "spectrum": Field(0x70331063, "US", "the spectrum's index", 1),
    "logged": Field(0x70391009, "text", "the log flag", "YES"),
}
"""What must be equal in all views of a series."""
PER_VIEW = {
    "number": Field(0x00200013, "DS", "the instance number"),
    "intercept": Field(0x00281052, "DS", "the rescale intercept"),
    "slope": Field(0x00281053, "DS", "the rescale slope"),
    "angle": Field(0x70311001, "FL", "the focal centre's angle"),
    "z": Field(0x70311002, "FL", "the focal centre's z"),
    "spot_angle": Field(0x7033100B, "FL", "the spot's angular shift", 0.0),
    "spot_z": Field(0x7033100C, "FL", "the spot's axial shift", 0.0),
    "spot_radius": Field(0x7033100D, "FL", "the spot's radial shift", 0.0),
}
WATER = Field(0x70411001, "DS", "the attenuation of water", 0.0)
PHOTONS, PIXELS = 0x70331065, 0x7FE00010

_STORED_CLASS, _SYNTAX, _FRAME_GROUPS = 0x00020002, 0x00020010, 0x52009230
_WANTED: list[Any] = [
    *(field.tag for field in [*SHARED.values(), *PER_VIEW.values(), WATER]),
    *(PHOTONS, PIXELS, _FRAME_GROUPS),
]
_LONGEST_READ = 256  # bytes; of the photons and pixels only the place is noted
_UNPACK = {"FL": struct.Struct("<f"), "FL2": struct.Struct("<2f"), "US": struct.Struct("<H")}
_HEAD_BYTES = 1 << 15

Elements = Mapping[int, Any]


def cut_short(path: str) -> CtkitError:
    return CtkitError(f"{path} is cut short or damaged. Fetch it again.")


def read_elements(path: str) -> Elements | None:
    """The raw elements of a view, or None for a stray file."""
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123 - a Path costs as much as the read
        size = os.fstat(file.fileno()).st_size
        head = file.read(_HEAD_BYTES)
        if head[128:132] != b"DICM" and head[:2] not in (b"\x02\0", b"\x08\0"):
            if path.lower().endswith((".dcm", ".ima")):
                raise cut_short(path)
            return None
        elements = _parsed(path, io.BytesIO(head))
        if PIXELS not in elements and size > len(head):
            elements = _parsed(path, io.BytesIO(head + file.read()))
    stored_class = _text(elements[_STORED_CLASS].value) if _STORED_CLASS in elements else ""
    if PER_VIEW["angle"].tag not in elements:
        if _FRAME_GROUPS in elements and stored_class == uid.RawDataStorage:
            raise many_frames(path)
        if PIXELS in elements:
            raise CtkitError(
                f"{path} is an image, not a DICOM-CT-PD projection. Name the folder of the "
                "projections alone, and give the images with --truth."
            )
        if len(elements) > 1 and stored_class not in ("", uid.RawDataStorage):
            return None  # a DICOMDIR or a report
    if PIXELS not in elements or elements[PIXELS].value_tell + elements[PIXELS].length > size:
        raise cut_short(path)
    return elements


def many_frames(path: str) -> CtkitError:
    return CtkitError(f"{path} holds many views. Only files of one view each can be read.")


def _parsed(path: str, stream: io.BytesIO) -> dict[int, Any]:
    """Empty if the header is broken."""
    stream.seek(128)
    if stream.read(4) != b"DICM":
        stream.seek(0)
    try:
        meta = data_element_generator(stream, False, True, lambda tag, *_: tag >> 16 != 2)
        elements = {int(element.tag): element for element in meta}
        syntax = _text(elements[_SYNTAX].value) if _SYNTAX in elements else ""
        start = stream.tell()
        # Anonymisers rewrite files without always mending the stated syntax, so the bytes decide.
        first = stream.read(6)
        is_implicit = not (first[4:].isalpha() and first[4:].isupper())
        stream.seek(start)
        if not first:
            return {}
        if syntax not in ("", uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian):
            raise CtkitError(
                f"{path} is encoded as {uid.UID(syntax).name}. Projections must be uncompressed "
                "and little-endian: convert them, as with 'gdcmconv --raw'."
            )
        for element in data_element_generator(
            stream, is_implicit, True, defer_size=_LONGEST_READ, specific_tags=_WANTED
        ):
            elements[int(element.tag)] = element
    except (CtkitError, MemoryError):
        raise
    except Exception:  # pydicom raises many kinds
        return {}
    return elements


def _text(raw: Any) -> str:
    return (raw or b"").decode("latin-1").strip(" \0")


def value_of(field: Field, elements: Elements, path: str) -> Any:
    raw = elements[field.tag].value if field.tag in elements else None
    if not raw:
        if field.default is None:
            raise CtkitError(
                f"{path} lacks {field}. Fetch it again, with its private tags left in."
            )
        return field.default
    try:
        if field.vr == "text":
            return _text(raw)
        numbers = (float(_text(raw)),) if field.vr == "DS" else _UNPACK[field.vr].unpack(raw)
        if not math.isfinite(sum(numbers)):
            raise ValueError
    except (ValueError, struct.error, AttributeError):
        raise CtkitError(f"{path} is damaged: {field} is no number. Fetch it again.") from None
    return numbers if field.vr == "FL2" else numbers[0]
