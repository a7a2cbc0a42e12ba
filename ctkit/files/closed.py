"""An input that is opened again when needed, as there may be more files than descriptors."""

import contextlib
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from ctkit.errors import CtkitError
from ctkit.files.hdf5 import File
from ctkit.files.shards import read_shard
from ctkit.files.streams import is_standard_stream


class ClosedFile:
    """The caller may close `file`, unless it `is_pipe` and so cannot be opened a second time."""

    def __init__(self, file: File) -> None:
        self.location, self.name, self.shard = file.location, file.name, read_shard(file)
        self.is_pipe = is_standard_stream(file.location) or not Path(str(file.location)).is_file()
        self._pipe = file if self.is_pipe else None
        self._stamp = () if self.is_pipe else self._state()

    def _state(self) -> tuple[int, ...]:
        status = Path(str(self.location)).stat()
        return status.st_ino, status.st_size, status.st_mtime_ns

    @contextlib.contextmanager
    def opened(self) -> Iterator[File]:
        if self._pipe is not None:
            yield self._pipe
            return
        with File(self.location) as file:
            if self._state() != self._stamp:
                raise CtkitError(f"{self.name} changed while it was in use. Run the command again.")
            yield file

    @cached_property
    def _record(self) -> tuple[str, list[dict[str, Any]]]:
        with self.opened() as file:
            return file.sha256, file.history

    @property
    def sha256(self) -> str:
        return self._record[0]

    @property
    def history(self) -> list[dict[str, Any]]:
        return self._record[1]
