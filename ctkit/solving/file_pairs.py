"""Which files a reconstruction reads and writes: one of each, or those of two folders."""

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from ctkit.errors import CtkitError, UsageError
from ctkit.files.cases import Scans
from ctkit.files.scan_folders import folder_output, is_folder, scans_files
from ctkit.files.shards import parse_shard
from ctkit.files.streams import Location, check_output
from ctkit.geometry import Geometry


@dataclass(frozen=True)
class FilePair:
    """Only a folder's files have been looked at, and have `cases` and a `geometry`."""

    scans: Location
    output: Location
    cases: int = 0
    geometry: Geometry | None = None

    @property
    def name(self) -> str:
        return Path(str(self.scans)).name

    def name_in(self, original: str) -> str:
        """What these scans are called in the file or the folder of which they are a copy."""
        return str(Path(original, self.name)) if self.geometry else original


def files_named(locations: Iterable[Location]) -> list[Location]:
    """A folder stands for its files of scans."""
    files: list[Location] = []
    for location in locations:
        files += scans_files(location) if is_folder(location) else [location]
    return files


@contextlib.contextmanager
def file_pairs(scans: Location, output: Location, shard: str | None) -> Iterator[list[FilePair]]:
    """The files of a folder appear together, and only if the block succeeds."""
    if is_folder(scans):
        pairs = _pairs_of_folders(scans, output, shard)
        names, inputs = [pair.name for pair in pairs], [pair.scans for pair in pairs]
        with folder_output(output, names, "images", inputs):
            yield pairs
        return
    check_output(output, [scans], "images")
    if is_folder(output):
        raise UsageError(f"{output} names a folder, but the scans are one file. Give -o a file.")
    if shard is not None:
        parse_shard(shard)  # before any input is read
    yield [FilePair(scans, output)]


def _pairs_of_folders(scans: Location, output: Location, shard: str | None) -> list[FilePair]:
    """The largest scans come first, since the steps that fit a budget there fit in the others."""
    if shard is not None:
        raise UsageError(f"--shard divides one file, and {scans} is a folder. Name a file in it.")
    pairs = []
    for path in scans_files(scans):
        with Scans(path, may_be_shard=True) as file:
            if file.shard:
                raise CtkitError(f"{path} is shard {file.shard}. Join them with 'ctkit merge'.")
            pair = FilePair(path, Path(str(output), path.name), len(file), file.geometry)
            pairs.append((_work(file.geometry), pair))
    return [pair for _, pair in sorted(pairs, key=lambda each: -each[0])]


def _work(geometry: Geometry) -> int:
    return geometry.views * geometry.bins * geometry.image_size
