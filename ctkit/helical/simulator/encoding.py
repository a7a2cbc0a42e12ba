"""The files of one DICOM series."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import uid
from pydicom.datadict import dictionary_VR
from pydicom.dataelem import DataElement, RawDataElement
from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import write_data_element
from pydicom.tag import Tag

Elements = Mapping[Any, Any]
"""A standard keyword and its value, or a private tag and (VR, value)."""

_META_GROUP = 2


def _encoded(elements: Elements, explicit_vr: bool) -> dict[int, bytes]:
    encoded = {}
    for key, given in elements.items():
        tag = Tag(key)
        vr, value = given if tag.is_private else (dictionary_VR(tag), given)
        stream = DicomBytesIO()
        stream.is_little_endian = True
        stream.is_implicit_VR = not explicit_vr and tag.group != _META_GROUP
        if isinstance(value, bytes):  # pydicom would check and pack an array number by number
            vr = "OW" if key == "PixelData" else vr
            write_data_element(stream, RawDataElement(tag, vr, len(value), value, 0, False, True))
        else:
            write_data_element(stream, DataElement(tag, vr, value))
        encoded[int(tag)] = stream.getvalue()
    return encoded


def _joined(encoded: Mapping[int, bytes], tags: Iterable[int]) -> bytes:
    return b"".join(encoded[tag] for tag in sorted(tags))


class SeriesWriter:
    """Encodes what the files share only once, since a scan has tens of thousands of them."""

    def __init__(self, folder: Path, shared: Elements, *, explicit_vr: bool) -> None:
        folder.mkdir()
        self._folder, self._explicit_vr = folder, explicit_vr
        self._series_uid = shared["SeriesInstanceUID"]
        syntax = uid.ExplicitVRLittleEndian if explicit_vr else uid.ImplicitVRLittleEndian
        always = {
            "FileMetaInformationVersion": b"\0\1",
            "MediaStorageSOPClassUID": shared["SOPClassUID"],
            "TransferSyntaxUID": syntax,
            "ImplementationClassUID": uid.PYDICOM_IMPLEMENTATION_UID,
            "Modality": "CT",
            "SamplesPerPixel": 1,
            "PhotometricInterpretation": "MONOCHROME2",
            "BitsAllocated": 16,
            "BitsStored": 16,
            "HighBit": 15,
            "PixelRepresentation": 0,
        }
        self._shared = _encoded({**always, **shared}, explicit_vr)

    def write(self, name: str, number: int, stored: NDArray, own: Elements) -> None:
        instance = f"{self._series_uid}.{number}"
        elements = {
            "MediaStorageSOPInstanceUID": instance,
            "SOPInstanceUID": instance,
            "InstanceNumber": number,
            "PixelData": np.rint(stored).clip(0, 65535).astype("<u2").tobytes(),
            **own,
        }
        encoded = self._shared | _encoded(elements, self._explicit_vr)
        meta_tags = {tag for tag in encoded if tag >> 16 == _META_GROUP}
        meta = _joined(encoded, meta_tags)
        [length] = _encoded({"FileMetaInformationGroupLength": len(meta)}, True).values()
        body = _joined(encoded, encoded.keys() - meta_tags)
        (self._folder / name).write_bytes(b"".join([bytes(128), b"DICM", length, meta, body]))
