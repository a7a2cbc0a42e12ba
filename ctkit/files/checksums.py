"""Checksums of every byte of an HDF5 file, kept after its end. See docs/files.md.

HDF5's own checksums leave out text, and the library can hang on damaged text. These are checked
before it sees a byte. The library ignores what follows a file's end, and cuts it off when it
changes the file, so an edit with another program is not taken for damage.
"""

import contextlib
import io
import struct
import zlib
from typing import IO, Any

_BLOCK = 1 << 16
_MARK = b"ctkitCRC"
_FOOTER = struct.Struct("<Q8s")
# Where each version of HDF5's superblock states the length of the file.
_LENGTH_AT = {0: 40, 1: 44, 2: 28, 3: 28}


class ChecksumError(ValueError):
    pass


def append_checksums(stream: IO[bytes]) -> None:
    """Append the checksums to a file that HDF5 has closed."""
    stream.seek(0)
    sums = [zlib.crc32(block) for block in iter(lambda: stream.read(_BLOCK), b"")]
    stream.write(struct.pack(f"<{len(sums)}I", *sums) + _FOOTER.pack(stream.tell(), _MARK))


def _size_with_checksums(length: int) -> int:
    return length + 4 * -(-length // _BLOCK) + _FOOTER.size


def _length_before_checksums(stream: IO[bytes]) -> int | None:
    """Both ends of a file show that it has checksums, so damage to one end cannot hide them."""
    size = stream.seek(0, io.SEEK_END)
    stream.seek(max(0, size - _FOOTER.size))
    length, mark = _FOOTER.unpack(stream.read().rjust(_FOOTER.size))
    if mark == _MARK and _size_with_checksums(length) == size:
        return length
    stream.seek(0)
    head = stream.read(64).ljust(64)
    if head.startswith(b"\x89HDF") and (at := _LENGTH_AT.get(head[8])):
        length = int.from_bytes(head[at : at + 8], "little")
        return length if _size_with_checksums(length) == size else None
    return None


class CheckedStream(io.RawIOBase):
    """A file with checksums, each block of which is checked when it is first read."""

    def __init__(self, stream: IO[bytes], length: int) -> None:
        self._stream, self._length, self._position = stream, length, 0
        stream.seek(length)
        sums = stream.read()[: -_FOOTER.size]
        self._unchecked = dict(enumerate(struct.unpack(f"<{len(sums) // 4}I", sums)))

    @classmethod
    def of(cls, stream: IO[bytes]) -> "CheckedStream | None":
        """None for a file without checksums."""
        with contextlib.ExitStack() as stack:
            stack.callback(stream.seek, 0)
            return (
                None
                if (length := _length_before_checksums(stream)) is None
                else cls(stream, length)
            )

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._length)[whence]
        return self._position

    def tell(self) -> int:
        return self._position

    def readinto(self, buffer: Any) -> int:
        self._stream.seek(start := self._position)
        count = self._stream.readinto(buffer)  # type: ignore[attr-defined]
        self._position = end = start + count
        for index in range(start // _BLOCK, -(-end // _BLOCK)):
            if (expected := self._unchecked.get(index)) is None:
                continue
            first, last = index * _BLOCK, min((index + 1) * _BLOCK, self._length)
            if start <= first and last <= end:
                found = zlib.crc32(memoryview(buffer).cast("B")[first - start : last - start])
            else:
                self._stream.seek(first)
                found = zlib.crc32(self._stream.read(last - first))
            if found != expected:
                raise ChecksumError(f"the bytes {first:,} to {last:,} do not match their checksum")
            self._unchecked.pop(index, None)
        return count
