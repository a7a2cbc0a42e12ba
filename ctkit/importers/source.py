"""What a format's reader is given, and what it hands back."""

import contextlib
import hashlib
import os
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from ctkit.caveats import Check, warn
from ctkit.checks.window import Window
from ctkit.errors import CtkitError, some
from ctkit.files.atomic import temporary_folder
from ctkit.files.hashes import image_hash
from ctkit.files.pseudonyms import pseudonym
from ctkit.files.streams import Location, display_name, is_standard_stream, open_input, sha256_of
from ctkit.geometry import Geometry
from ctkit.importers.archives import is_archive, unpack
from ctkit.importers.clues import Clues
from ctkit.importers.defect_log import Defects
from ctkit.importers.formats import itk, raw
from ctkit.importers.formats.container import Container
from ctkit.importers.formats.detect import format_of, head_of, open_container
from ctkit.importers.paths import as_file, split_path
from ctkit.importers.patients import AUTO

T = TypeVar("T")


@dataclass(frozen=True)
class Listing:
    """The shapes of a file's arrays, and the names of what else it holds."""

    shapes: dict[str, tuple[int, ...]]
    others: list[str]
    is_exported: bool
    is_ctkit: bool


@dataclass(eq=False)
class SourceFile:
    """One file. `argument` is the path that the user gave: the file's own, or a folder above it.

    `key` is the array that `file.h5:/key` names, and `layout` that of `file.raw:360x512,uint16`.
    """

    path: Path
    name: str
    argument: str
    history: Sequence[dict[str, Any]] = ()
    key: str | None = None
    layout: raw.RawLayout | None = None
    was_named: bool = True
    """Otherwise it was found in a folder."""
    archive: Path | None = None
    """The zip file that `path`, a folder, was unpacked from."""
    label: str | None = None
    """What stands for it in case ids, if its name may be a patient's."""

    def __post_init__(self) -> None:
        if self.key and raw.is_layout(self.key):
            self.layout, self.key = raw.parse_layout(self.key), None

    @property
    def location(self) -> Location:
        """Where the user's data lie: for a pipe or an archive, not the copy at `path`."""
        return self.argument if is_standard_stream(self.argument) else self.archive or self.path

    @property
    def stem(self) -> str:
        """The name for use in case ids, with question marks for bytes that are not UTF-8."""
        return Path(self.path.name.removesuffix(".gz")).stem.encode(errors="replace").decode()

    @cached_property
    def container(self) -> Any:
        """The module that reads this format of plain arrays, if it is one."""
        if self.layout:
            return raw if raw.fits(self.path, self.layout) else None
        return format_of(self.path)

    def open_container(self) -> contextlib.AbstractContextManager[Container]:
        return open_container(self.path, self.name, self.layout)

    @cached_property
    def contents(self) -> "Listing":
        """The listing by which data sets are recognised. The file must have a `container`."""
        with self.open_container() as found:
            shapes = {key: array.shape for key, array in found.arrays.items()}
            return Listing(shapes, found.others, "ctkit" in found.labels, found.is_ctkit)

    @cached_property
    def parts(self) -> list[Path]:
        """The other files that hold its values."""
        is_header = self.path.is_file() and self.container is itk
        return itk.data_files(self.path, self.name) if is_header else []

    @property
    def size(self) -> int:
        return sum(path.stat().st_size for path in (self.path, *self.parts))

    def inside(self, path: Path) -> "SourceFile":
        """A file below this folder."""
        name = f"{self.name}/{path.relative_to(self.path)}" if self.archive else str(path)
        return SourceFile(path, name, self.argument, layout=self.layout, was_named=False)

    @cached_property
    def sha256(self) -> str:
        hashes = []
        for path in self.parts if self.path.is_dir() and self.parts else [self.path, *self.parts]:
            with open_input(path) as stream:
                hashes.append(sha256_of(stream))
        return hashlib.sha256("".join(hashes).encode()).hexdigest() if hashes[1:] else hashes[0]


def give_labels(sources: Iterable[SourceFile]) -> None:
    """Label files by their content, which is the same in every run. Equal files are numbered."""
    equals: dict[str, dict[object, int]] = defaultdict(dict)
    for source in sources:
        label = "f" + pseudonym(11, source.sha256, source.key)
        own = equals[label]
        number = own.setdefault(source.stem if source.was_named else source.path, len(own) + 1)
        source.label = label if number == 1 else f"{label}.{number}"


class OpenFiles(contextlib.ExitStack):
    """A command's inputs. Only the `most` recent stay open, as a folder may hold thousands."""

    def __init__(self, most: int = 6) -> None:
        super().__init__()
        self._most, self._stamps = most, dict[SourceFile, tuple[int, ...]]()
        self._open: OrderedDict[Hashable, tuple[Any, contextlib.ExitStack]] = OrderedDict()

    def source(self, location: Location) -> SourceFile:
        """What the user typed: a file, `file.h5:/key` or a folder.

        A pipe is copied, and a zip archive becomes a folder.
        """
        argument = "-" if location is None else os.fspath(location)
        (path, key), name = split_path(argument), display_name(argument)
        if is_standard_stream(argument) or not path.is_dir():
            path = as_file(path, argument, self)
            may_be_archive = key is None or raw.is_layout(key)
            if may_be_archive and head_of(path) and is_archive(path, name):
                unpack(path, name, folder := self.enter_context(temporary_folder()))
                return SourceFile(folder, name, argument, key=key, archive=path)
        return SourceFile(path, name, argument, key=key)

    def opened(
        self, source: SourceFile, request: Hashable, load: Callable[[contextlib.ExitStack], T]
    ) -> T:
        """What `load` gave for this request. If its file was closed since, it is loaded again."""
        if (key := (source, request)) not in self._open:
            status = source.path.stat()
            stamp = status.st_ino, status.st_size, status.st_mtime_ns
            if self._stamps.setdefault(source, stamp) != stamp:
                raise CtkitError(
                    f"{source.name} changed while it was in use. Run the command again."
                )
            self._close_down_to(self._most - 1)
            with contextlib.ExitStack() as closing:
                self._open[key] = load(closing), closing.pop_all()
        self._open.move_to_end(key)
        return self._open[key][0]

    def _close_down_to(self, count: int) -> None:
        while len(self._open) > count:
            self._open.popitem(last=False)[1][1].close()

    def __exit__(self, *failure: Any) -> Any:
        self.callback(self._close_down_to, 0)
        return super().__exit__(*failure)


@dataclass(kw_only=True, eq=False)
class ImportedCase:
    """An image or a sinogram, described now and read later, so that the data never pile up.

    `read` gives an image in 1/mm or line integrals as (view, bin). `spacing_mm` is the distance
    between an image's rows and between its columns; like `geometry`, it is None if the file does
    not say. `subject` names the scanned object, where that tells which truth belongs to a scan.
    Without a `window` the data choose it.

    `truth` is the image that comes with a scan. `misfit` is how far that image's projection may
    be from the scan, as a share of its RMS; where it is set, this is checked. A geometry that
    `is_published`, and not stored in the file, gives way to --geometry.
    """

    source: SourceFile
    case_id: str
    group_id: str
    shape: tuple[int, int]
    read: Callable[[], NDArray]
    is_sinogram: bool = False
    spacing_mm: tuple[float, float] | None = None
    geometry: Geometry | None = None
    subject: str | None = None
    window: Window | None = None
    per_case: Callable[[], dict[str, Any]] = dict
    truth: "ImportedCase | None" = None
    held_out: "ImportedCase | None" = None
    """The scan's held-out views, with their own geometry."""
    misfit: float | None = None
    is_published: bool = False
    clues: Clues | None = None
    """Clues to its patient. Without them, `group_id` is what the format states."""

    def values(self) -> NDArray:
        with np.errstate(over="ignore"):
            values = np.asarray(self.read(), dtype=np.float32)
        if not np.isfinite(values).all():
            raise CtkitError(
                f"{self.source.name}: case {self.case_id} holds NaN or infinity. "
                "Mend or remove that case."
            )
        return values

    @cached_property
    def content(self) -> tuple[object, ...]:
        """What two copies of one case have in common. This reads the values."""
        return image_hash(self.values()), self.spacing_mm, self.geometry


@dataclass(kw_only=True)
class Reading:
    """The flags that readers need, and what they report back."""

    sinogram_shape: tuple[int, int] | None
    """The shape that --geometry gives. With it, bare arrays are sinograms."""
    units: str | None
    water: float
    open_files: OpenFiles
    settings: dict[str, Any]
    """What the history records: a reader adds each conversion that it applies."""
    pixel_mm: float | None = None
    axes: str | None = None
    flat: str | None = None
    dark: str | None = None
    air: int | None = None
    rows: range | None = None
    scale: float | None = None
    offset: float | None = None
    patients: str = AUTO
    """As in `--patients`. Any other rule replaces the groups that a reader gives."""
    changes_detector: bool = False
    has_truth_flag: bool = False
    as_truth: bool = False
    subjects: Collection[str] = ()
    """For a truth: those of the scans."""
    other_sources: list[SourceFile] = field(default_factory=list)
    """Files that were read but hold no case, such as flat fields."""
    defects: Defects = field(default_factory=Defects)
    trained_on: set[str] = field(default_factory=set)
    """What the models saw whose reconstructions are imported."""
    private: bool = False
    """Set by a reader whose paths may hold a patient's name."""
    skipped: dict[str, list[str]] = field(default_factory=dict)

    def for_truth(self, axes: str | None, patients: str, subjects: Collection[str]) -> "Reading":
        """For the files of --truth. What is reported back joins that of the data."""
        own: dict[str, Any] = {"axes": axes, "patients": patients, "subjects": subjects}
        return replace(self, sinogram_shape=None, as_truth=True, skipped={}, **own)

    def skip(self, source: SourceFile, reason: str) -> None:
        names = self.skipped.setdefault(reason, [])
        if source.name not in names[-1:]:  # once for all frames of a file
            names.append(source.name)

    def use(self, source: SourceFile) -> SourceFile:
        self.other_sources.append(source)
        return source

    def note_water(self, source: SourceFile, water: float | None) -> None:
        """The attenuation of 0 HU with which a file's values are meant."""
        if water is not None and (first := self.settings.setdefault("water", water)) != water:
            cause = (
                f"Some inputs have water at {first:g} /mm, and others at {water:g}. Metrics in HU "
                "take the first for all. Import them apart, or with one --water."
            )
            warn(Check.VALUES, source.argument, cause)

    def skip_notes(self) -> list[str]:
        used = {Path(source.name).absolute() for source in self.other_sources}
        unused = {
            reason: [name for name in names if Path(name).absolute() not in used]
            for reason, names in self.skipped.items()
        }
        return [f"{some(names, 3)} ({reason})" for reason, names in unused.items() if names]


def without_copies(
    cases: Iterable[ImportedCase], key: Callable[[ImportedCase], Hashable], reading: Reading
) -> list[ImportedCase]:
    """The cases, less those that repeat an earlier one's key and values."""
    seen: dict[Hashable, list[ImportedCase]] = defaultdict(list)
    kept = []
    for case in cases:
        earlier = seen[key(case)]
        if any(case.content == other.content for other in earlier):
            reading.skip(case.source, "a copy of another case")
        else:
            earlier.append(case)
            kept.append(case)
    return kept
