"""Opening a DICOM file and decoding its stored values, whatever the transfer syntax."""

from pathlib import Path

import pydicom
from numpy.typing import NDArray
from pydicom import uid
from pydicom.encaps import get_frame
from pydicom.errors import InvalidDicomError
from pydicom.filereader import read_file_meta_info
from pydicom.pixels import pixel_array

from ctkit.files.isolation import isolated

# pydicom's GDCM plug-in reads neither 12-bit JPEG nor high-throughput JPEG 2000.
_OTHER_DECODERS = {uid.JPEGExtended12Bit: "jpeg8_decode"} | dict.fromkeys(
    (uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.HTJ2K), "jpeg2k_decode"
)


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
