"""Zip archives, which stand for the folder that they unpack to."""

import shutil
import stat
import zipfile
from pathlib import Path

from ctkit.errors import CtkitError
from ctkit.files.hdf5 import is_weights
from ctkit.files.untrusted import check_expansion, parsing
from ctkit.importers.formats.container import LABELS
from ctkit.limits import MOST_CASES


def is_archive(path: Path, name: str) -> bool:
    """Not NumPy's .npz, which is a zip file too, with only arrays and no folders in it."""
    with path.open("rb") as stream:
        if stream.read(4) != b"PK\x03\x04" or is_weights(name) or path.suffix == ".npz":
            return False
    with parsing(name), zipfile.ZipFile(path) as archive:
        members = archive.namelist()
    if any("/" in member or not member.endswith(".npy") for member in members):
        return True
    has_labels = any(member.removesuffix(".npy") in LABELS for member in members)
    return path.suffix.lower() == ".zip" and len(members) > 1 and not has_labels


def unpack(path: Path, name: str, folder: Path) -> None:
    """`extractall` writes only below `folder`. Nothing is written until all is checked."""
    with parsing(name), zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            member.filename = member.filename.replace("\\", "/")  # as PowerShell packs folders
            _check_member(member, name)
        members = [member for member in archive.infolist() if not member.is_dir()]
        if len(members) > MOST_CASES:
            raise CtkitError(f"{name} holds over {MOST_CASES:,} files. Pack the images alone.")
        size = sum(member.file_size for member in members)
        check_expansion(name, size, path.stat().st_size)
        if size > shutil.disk_usage(folder).free:
            raise CtkitError(
                f"{name} unpacks to {size:,} bytes, for which {folder.parent} has no room. Set "
                "TMPDIR to a folder that has."
            )
        archive.extractall(folder, members)
        if sum(each.is_file() for each in folder.rglob("*")) < len(members):
            raise CtkitError(f"{name} holds two files of one name. Pack it again.")


def _check_member(member: zipfile.ZipInfo, name: str) -> None:
    if stat.S_ISLNK(member.external_attr >> 16):
        raise CtkitError(f"{name} holds {member.filename}, which is a link. Pack the file itself.")
    # Python does not bound what one read of the other methods unpacks.
    is_bounded = member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
    is_encrypted = member.flag_bits & 1
    if is_encrypted or not is_bounded:
        raise CtkitError(f"{name} is encrypted or compressed in an unusual way. Unpack it first.")
