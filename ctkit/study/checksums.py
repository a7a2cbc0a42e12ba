"""Checksums of a study's input files. A file is read again only if it was written since."""

import contextlib
import hashlib
import json
import os
import time
import zlib
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from ctkit.files.atomic import staged_file
from ctkit.files.streams import open_input

_BITS_REVERSED = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))
_BLOCK_BYTES = 1 << 20
_TICK_SECONDS = 2  # of the coarsest file times; a second write within one would not show


def cksum(blocks: Iterable[bytes]) -> tuple[int, int]:
    """The CRC and the size, as the command cksum gives them, with which Make names its stamps.

    zlib has the same polynomial, with the bits in the other order.
    """
    crc, size = 0xFFFFFFFF, 0
    for block in blocks:
        crc, size = zlib.crc32(block.translate(_BITS_REVERSED), crc), size + len(block)
    length = size.to_bytes((size.bit_length() + 7) // 8, "little")
    crc = zlib.crc32(length.translate(_BITS_REVERSED), crc)
    return int(f"{crc:032b}"[::-1], 2), size


def file_checksum(path: Path) -> str:
    with open_input(path) as stream:
        return "{} {}".format(*cksum(iter(lambda: stream.read(_BLOCK_BYTES), b"")))


class Memory:
    """Results that hold for as long as their files stay untouched. A dry run stores none."""

    def __init__(self, folder: Path, dry_run: bool) -> None:
        self.folder, self.dry_run = folder, dry_run

    def checksum(self, path: Path) -> str:
        return self.result(f"file {path.absolute()}", [path], lambda: (file_checksum(path), []))

    def last(self, key: str) -> Any:
        """Whether or not it still holds."""
        return self._read(key).get("result")

    def result(
        self, key: str, files: Sequence[Path], compute: Callable[[], tuple[Any, list[str] | None]]
    ) -> Any:
        """`compute` also gives the other files that it read, or None if it must not be stored."""
        stored = self._read(key)
        if stored and stored["state"] == _state([*files, *stored["others"]])[0]:
            return stored["result"]
        began = time.time()
        result, others = compute()
        state, written = _state([*files, *(others or ())])
        if others is not None and not self.dry_run:
            is_settled = written < began - _TICK_SECONDS
            stored = {"state": state if is_settled else "", "others": others, "result": result}
            with staged_file(self._path(key)) as new:
                new.write_text(json.dumps(stored))
        return result

    def _path(self, key: str) -> Path:
        return self.folder / f"{hashlib.sha256(os.fsencode(key)).hexdigest()[:16]}.json"

    def _read(self, key: str) -> dict[str, Any]:
        try:
            return json.loads(self._path(key).read_bytes())
        except (OSError, ValueError):
            return {}


def _state(files: Iterable[Path | str]) -> tuple[str, float]:
    """A hash of the files' sizes and times, and the last time. No program can set ctime back."""
    state, written = hashlib.sha256(), 0.0
    for file in files:
        state.update(os.fsencode(file) + b"\0")
        with contextlib.suppress(OSError):  # a missing file has only its name
            facts = Path(file).stat()
            state.update(
                f"{facts.st_size} {facts.st_ino} {facts.st_mtime_ns} {facts.st_ctime_ns}".encode()
            )
            written = max(written, facts.st_ctime)
    return state.hexdigest(), written
