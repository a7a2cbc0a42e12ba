"""What scoring asks of a file or a folder of reconstructions, whatever its format."""

import logging
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from numpy.typing import NDArray

from ctkit.errors import CtkitError, some
from ctkit.evaluate.cases import Case
from ctkit.files.history import Input
from ctkit.files.streams import Location, is_standard_stream
from ctkit.importers.paths import split_path

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Run:
    """What a file says of how it was made. Outside files give a name only."""

    name: str
    method: str = ""
    recipe: str = ""
    family: str = ""
    physics: str = ""
    prior: str = ""
    seed: int | None = None
    train_seed: int | None = None
    params: int | None = None
    finished: bool = True
    trained_on: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Slot:
    """Where one case lies in a file, and what the file says of it."""

    index: int
    measurement_hash: str | None = None
    finished: bool = True
    seconds: float | None = None


class Source(Protocol):
    name: str
    run: Run

    def join(self, cases: Sequence[Case], order: str) -> tuple[dict[str, Slot], str]:
        """The slot of each case that the file holds, by case id; and how they were found."""

    def check_size(self, index: int, case: Case) -> None:
        """Refuse an image that is not of the case's size, without reading it."""

    def image(self, index: int) -> NDArray:
        """One image in 1/mm, as float32; it may hold NaN."""

    def close(self) -> None:
        """Give back what reading took. The next image opens the file again."""

    def record(self) -> Input:
        """The file as the history names it."""


def stem_of(location: Location) -> str:
    if is_standard_stream(location):
        return "stdin"
    path = split_path(str(location))[0]
    if path.is_dir():
        return path.resolve().name if path.name in ("", "..") else path.name
    return (Path(path.stem) if path.suffix.lower() == ".gz" else path).stem


def check_shape(name: str, shape: Sequence[int], case: Case) -> None:
    if tuple(shape) != case.mask.shape:
        raise CtkitError(
            f"{name} has images of {tuple(shape)} pixels, and {case.scans.name} of "
            f"{case.mask.shape}. Reconstruct on the grid of the scans."
        )


def no_common_case(name: str, ids: Sequence[str], cases: Sequence[Case]) -> CtkitError:
    return CtkitError(
        f"{name} holds none of the scans' cases: its ids are {some(ids, 2)}, and theirs "
        f"{some([case.id for case in cases], 2)}. Give the scans it was made from, or a stack "
        "without ids, which is joined by order."
    )


def warn_of_pixels(name: str, pixel_mm: float, cases: Iterable[Case]) -> None:
    sizes = {case.scans.geometry.pixel_mm for case in cases}
    if odd := [size for size in sizes if not math.isclose(size, pixel_mm, rel_tol=1e-3)]:
        log.warning(
            f"{name} has pixels of {pixel_mm:.5g} mm, and the scans of {min(odd):.5g} mm. "
            "Nothing is resampled: images are compared pixel by pixel."
        )


def storable(text: str) -> str:
    """HDF5 takes neither the character 0 nor what stands for a file name's undecodable bytes."""
    return text.encode(errors="backslashreplace").decode().replace("\0", r"\0")


def reason_of(error: Exception, name: str) -> str:
    if isinstance(error, CtkitError):
        return storable(str(error))
    return storable(f"{name} cannot be read ({type(error).__name__}: {error}). Save it again.")
