"""The one reader of stacks, under `import`, `score`, `show` and `report`.

A stack is the images or sinograms of one file, in any format, read a case at a time.
"""

import contextlib
import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import h5py
import numpy as np
from numpy.typing import NDArray

from ctkit.errors import CtkitError, some, suggest
from ctkit.files.cases import Images
from ctkit.files.hdf5 import File, NotCtkitError
from ctkit.files.reconstructions import CaseRecord, read_records
from ctkit.files.runs import Run
from ctkit.files.untrusted import check_expansion, check_stack_size, damaged
from ctkit.geometry import same_length
from ctkit.importers.axes import Axes, named_axes, usual_axes
from ctkit.importers.clues import Clues
from ctkit.importers.formats.container import Container, StoredArray
from ctkit.importers.formats.detect import head_of
from ctkit.importers.identity import Identity
from ctkit.importers.metadata import Metadata, read_metadata
from ctkit.importers.planes import Plane, volume_planes
from ctkit.importers.source import OpenFiles, SourceFile
from ctkit.units import known_units, water_in

log = logging.getLogger(__name__)

_BLOCK_BYTES = 64 << 20


class SlicePosition(NamedTuple):
    """A DICOM slice under the id that `import` would give it. `along` orders its series.

    `group` is the pseudonym that its header gives alone. It must never be published.
    """

    case_id: str
    group: str
    has_patient_id: bool
    position_mm: float
    along: float
    identity: Identity


@dataclass(kw_only=True, eq=False)
class Stack:
    """`shape` is (case, row, column). `read(index)` gives one case in `units`; it may hold NaN.

    `units` (1/mm, 1/cm or hu) and `spacing_mm` (between rows, and between columns) are None unless
    the file states them. Only ctkit's own images have a `run`, and `records` of their cases.
    """

    source: SourceFile
    shape: tuple[int, int, int]
    read: Callable[[int], NDArray]
    units: str | None = None
    spacing_mm: tuple[float, float] | None = None
    metadata: Metadata = field(default_factory=Metadata)
    run: Run | None = None
    records: Sequence[CaseRecord] = ()
    was_edited: bool = False
    has_case_axis: bool = True
    is_volume: bool = False
    is_dicom: bool = False
    slices: Sequence[SlicePosition] = ()
    planes: Sequence[Plane] = ()
    """Where each slice lies. ctkit's exports have none, since they go by their ids."""
    per_case: Callable[[str, int], Any] = lambda name, index: None
    """A value of `/per_case` by its name, or None."""
    is_no_slice: bool = False
    """Whether the `fault` is only that it is DICOM of another kind, such as a localiser."""
    orientation_warning: str | None = None
    fault: str = ""
    """Why it cannot be read at all."""

    @property
    def name(self) -> str:
        return self.source.name

    @property
    def ids(self) -> list[str] | None:
        return self.metadata.case_id

    @property
    def pixel_mm(self) -> float | None:
        return self.spacing_mm[0] if self.spacing_mm and same_length(*self.spacing_mm) else None

    @property
    def water(self) -> float:
        """The attenuation of 0 HU with which its values were first imported."""
        return self.metadata.water or water_in(self.source.history)

    def case_ids(self, label: str) -> list[str]:
        """The ids that the file states, or else ones that begin with `label`."""
        if stated := self.ids or [each.case_id for each in self.slices]:
            return stated
        if not self.has_case_axis:
            return [label]
        return [f"{label}-{at:04d}" for at in range(self.shape[0])]

    def clues(self, case_ids: Sequence[str], are_images: bool = True) -> list[Clues]:
        """Clues to the patient of each case."""
        groups, count = self.metadata.group_id, self.shape[0]
        return [
            Clues(
                path=self.name,
                case_id=case_id,
                group=groups[at] if groups else None,
                identity=self.slices[at].identity if self.slices else None,
                is_of_a_stack=count > 1,
                is_of_a_volume=self.is_volume and count > 1,
                was_named=self.source.was_named,
                image=partial(self.read, at) if are_images else None,
            )
            for at, case_id in enumerate(case_ids)
        ]


def open_stack(
    source: SourceFile,
    files: OpenFiles,
    key: str | None = None,
    axes: str | None = None,
    sinogram_shape: tuple[int, int] | None = None,
) -> Stack:
    """The array called `key`, or else the only one that holds images or sinograms.

    `axes` is as in `ctkit import --axes`. Whatever is wrong with the file raises CtkitError. The
    stack can be read for as long as `files` lasts, which opens its file again when needed.
    """
    request = (key or source.key, axes, sinogram_shape)
    opened = partial(files.opened, source, request, partial(_load, source, *request))
    stack = opened()
    if stack.was_edited:
        log.warning(
            f"{source.name} was changed after 'ctkit reconstruct' wrote it. It counts as an "
            "outside entry under its file's name, without its solver, size or time."
        )
    return replace(
        stack,
        read=lambda index: opened().read(index),
        per_case=lambda name, index: opened().per_case(name, index),
    )


def _load(
    source: SourceFile,
    key: str | None,
    axes: str | None,
    sinogram_shape: tuple[int, int] | None,
    closing: contextlib.ExitStack,
) -> Stack:
    if key is None and not source.layout and h5py.is_hdf5(source.path):
        with contextlib.suppress(NotCtkitError):
            return _ctkit_stack(source, closing.enter_context(File(source.path, source.name)))
    from ctkit.importers.dicom import series  # slow to load, and ctkit's own files do without it

    if not source.layout and series.recognises(source, head_of(source.path)):
        return _dicom_stack(source)
    container = closing.enter_context(source.open_container())
    return array_stack(source, container, key, axes, sinogram_shape)


def _ctkit_stack(source: SourceFile, file: File) -> Stack:
    # The cases that a shard lacks are reported as missing, and odd values by the diagnosis.
    images = Images(file, may_be_shard=True, unchecked=True)
    run, records, was_edited = read_records(images)
    source.history = images.history
    window = None if file.attribute("window", None) is None else images.window
    return Stack(
        source=source,
        shape=(len(images), images.size, images.size),
        read=lambda index: images.images([index], finite=False)[0],
        spacing_mm=None if images.free_scale else (images.pixel_mm, images.pixel_mm),
        metadata=Metadata(case_id=images.case_ids, group_id=images.group_ids, window=window),
        run=run,
        records=records,
        was_edited=was_edited,
        per_case=lambda name, index: (
            images.per_case(name, [index])[0] if name in images.per_case_names else None
        ),
    )


def array_stack(
    source: SourceFile,
    container: Container,
    key: str | None = None,
    axes: str | None = None,
    sinogram_shape: tuple[int, int] | None = None,
) -> Stack:
    name = source.name
    metadata = read_metadata(container.labels, name)
    source.history = source.history or metadata.history()
    array = container.arrays[key := chosen_array(container, name, key, metadata)]
    if key not in ("", "sinogram"):
        metadata.geometry = None
    if not array.is_real:
        raise CtkitError(
            f"{name} holds {array.dtype.name} values, not real numbers. Save it as float32."
        )
    if len(array.shape) < 2 or 0 in array.shape:
        raise CtkitError(f"{name} has the shape {array.shape}. Save a 2-D array or a 3-D stack.")
    is_own_matlab = container.is_matlab and metadata.is_exported
    if words := axes or array.axes or ("row,column,case" if is_own_matlab else None):
        order = named_axes(name, array.shape, words)
    else:
        expected = sinogram_shape if metadata.geometry is None else metadata.geometry.sinogram_shape
        order = usual_axes(name, array.shape, container.is_matlab, expected)
    count = 1 if order.case is None else array.shape[order.case]
    shape = count, array.shape[order.row], array.shape[order.column]
    check_stack_size(name, *shape)
    check_expansion(name, math.prod(shape) * array.dtype.itemsize, source.size)
    metadata.check_count(name, count)
    warning = f"{array.orientation_warning}, and is read as 'ctkit import --axes {words}' would."
    return Stack(
        source=source,
        shape=shape,
        read=_Reader(array, order, shape),
        units=known_units(array.units or metadata.units),
        spacing_mm=metadata.spacing_mm(_spacing(name, array, order)),
        metadata=metadata,
        per_case=lambda name, index: (
            metadata.per_case[name][index] if name in metadata.per_case else None
        ),
        planes=[] if metadata.is_exported else volume_planes(array.affine, array.shape, order),
        has_case_axis=order.case is not None,
        is_volume=bool(
            order.case is not None and array.spacing_mm and array.spacing_mm[order.case]
        ),
        orientation_warning=warning if array.orientation_warning and not axes else None,
    )


def chosen_array(container: Container, name: str, key: str | None, metadata: Metadata) -> str:
    arrays = container.arrays
    if key is not None:
        if (key := container.aliases.get(key, key)) not in arrays:
            arrays |= container.nested()
            key = key.replace(".", "/") if key.replace(".", "/") in arrays else key
        if key not in arrays:
            way_out = "Leave the name out." if "" in arrays else suggest(key, list(arrays)[:50])
            raise CtkitError(f"{name}: there is no array '{key}'. {way_out}")
        return key
    own = "image" if metadata.geometry is None or "image" in arrays else "sinogram"
    if (metadata.is_exported or container.is_ctkit) and "" not in arrays:
        if own not in arrays:
            raise CtkitError(f"{name} has no array '{own}'. Name the one to read, as {name}:/NAME.")
        return own
    if not _planes(arrays):
        arrays |= container.nested()
    planes = _planes(arrays)
    if len(candidates := planes or list(arrays)) == 1:
        return candidates[0]
    if not planes:
        raise CtkitError(f"{name} holds no array of two or three axes. Save the cases as one.")
    raise CtkitError(
        f"{name} holds several arrays: {some([f'{k} {arrays[k].shape}' for k in planes])}. "
        f"Name one, as in {name}:/{planes[0]}."
    )


def _planes(arrays: dict[str, StoredArray]) -> list[str]:
    return [key for key, array in arrays.items() if sum(n > 1 for n in array.shape) >= 2]


def _spacing(name: str, array: StoredArray, order: Axes) -> tuple[float, float] | None:
    if array.spacing_mm is None:
        return None
    down, across = array.spacing_mm[order.row], array.spacing_mm[order.column]
    if down is None or across is None:
        return None
    if not (0 < down < math.inf and 0 < across < math.inf):
        raise damaged(name, f"it states pixels of {down:g} x {across:g} mm")
    return down, across


class _Reader:
    """Keeps a block of cases, where the file stores them interleaved."""

    def __init__(self, array: StoredArray, order: Axes, shape: tuple[int, int, int]) -> None:
        self._array, self._order, self._shape = array, order, shape
        fitting = max(1, _BLOCK_BYTES // (shape[1] * shape[2] * array.dtype.itemsize))
        self._run = 1 if order.case is None else min(array.runs[order.case], fitting)
        self._start, self._block = -1, np.empty(0)

    def __call__(self, index: int) -> NDArray:
        index = range(self._shape[0])[index]
        if (start := index - index % self._run) != self._start:
            self._start, self._block = start, self._read(start)
        case = np.flip(self._block[index - start], self._order.backwards)
        with np.errstate(all="ignore"):
            return np.array(case, np.float32 if case.dtype.itemsize < 8 else np.float64, order="C")

    def _read(self, start: int) -> NDArray:
        order, stop = self._order, min(start + self._run, self._shape[0])
        block = (
            self._array.whole() if order.case is None else self._array.read(order.case, start, stop)
        )
        last = [axis for axis in (order.case, order.row, order.column) if axis is not None]
        return np.moveaxis(block, last, range(-len(last), 0)).reshape(-1, *self._shape[1:])


def _dicom_stack(source: SourceFile) -> Stack:
    from ctkit.importers.dicom import series

    first, *_ = frames = series.one_series([source], source.name)
    metadata = Metadata(
        case_id=[i for f in frames if f.notes for i in f.notes.case_id or ()] or None,
        group_id=[i for f in frames if f.notes for i in f.notes.group_id or ()] or None,
        water=first.notes.water if first.notes else None,
    )
    metadata.check_count(source.name, len(frames))
    read = series.exported_values if first.notes else lambda frame: frame.hounsfield()
    planes = [frame.plane for frame in frames if frame.plane and not frame.notes]
    return Stack(
        source=source,
        shape=(len(frames), *first.shape),
        read=lambda index: read(frames[index]),
        units="1/mm" if first.notes else "hu",
        spacing_mm=(first.notes or metadata).spacing_mm(first.spacing_mm),
        metadata=metadata,
        per_case=lambda name, index: series.per_case_of(frames[index]).get(name),
        is_dicom=True,
        planes=planes if len(planes) == len(frames) else [],
        slices=[] if first.notes else [SlicePosition(*series.position_of(each)) for each in frames],
    )


def dicom_order(sources: Sequence[SourceFile], name: str) -> list[SourceFile]:
    """The file of each slice of one series, in the order of their positions."""
    from ctkit.importers.dicom import series

    return [frame.source for frame in series.one_series(sources, name)]
