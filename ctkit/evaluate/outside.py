"""Entries that ctkit did not write: one stack, or a folder with one file a case."""

import bisect
import contextlib
import hashlib
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ctkit.errors import CtkitError, some
from ctkit.evaluate.cases import Case
from ctkit.evaluate.joining import by_id, by_order, id_in_name
from ctkit.evaluate.submission import (
    Run,
    Slot,
    check_shape,
    no_common_case,
    reason_of,
    stem_of,
    warn_of_pixels,
)
from ctkit.files.history import Input, OutsideInput
from ctkit.files.streams import open_input, sha256_of
from ctkit.importers import stacks
from ctkit.importers.containers.opening import head_of
from ctkit.importers.paths import split_path
from ctkit.importers.source import Source as ImportedFile
from ctkit.importers.units import WATER_PER_MM, to_per_mm

log = logging.getLogger(__name__)


@dataclass
class _Part:
    """The header of one stack. A file that cannot be read keeps the place of one case."""

    name: str
    count: int = 1
    shape: tuple[int, ...] = ()
    ids: list[str] | None = None
    units: str | None = None
    pixel_mm: float | None = None
    doubt: str | None = None
    fault: str = ""


@contextlib.contextmanager
def _opened(name: str) -> Iterator[stacks.Stack]:
    """Quietly: a folder would repeat each doubt for every file."""
    with contextlib.ExitStack() as closing:
        stacks.log.addFilter(quiet := lambda _: False)
        try:
            stack = closing.enter_context(stacks.open_stack(name))
        finally:
            stacks.log.removeFilter(quiet)
        yield stack


def _header(name: str) -> _Part:
    try:
        with _opened(name) as s:
            return _Part(name, s.shape[0], s.shape[1:], s.ids, s.units, s.pixel_mm, s.doubt)
    except Exception as error:  # a stranger's file may break its reader in any way
        return _Part(name, fault=reason_of(error, name))


def _is_dicom(part: _Part) -> bool:
    from ctkit.importers import dicom  # slow to load

    path = Path(part.name)
    return dicom.recognises(ImportedFile(path, part.name, part.name), head_of(path))


class OutsideSource:
    """`files` are those of a folder. One file is open at a time."""

    def __init__(self, name: str, files: Sequence[Path] | None = None) -> None:
        self.name, self.run, self._is_folder = name, Run(stem_of(name)), files is not None
        self._open_files = contextlib.ExitStack()
        self._current: tuple[_Part, stacks.Stack] | None = None
        parts = [_header(str(file)) for file in ([name] if files is None else files)]
        if not (readable := [part for part in parts if not part.fault]):
            raise CtkitError(parts[0].fault if parts else f"{name} is empty. Put the images in it.")
        kinds = {Path(part.name).suffix.lower() for part in readable}
        kept = {part.name for part in parts if Path(part.name).suffix.lower() in kinds}
        if strays := [part.name for part in parts if part.name not in kept]:
            log.info(f"skipped {some(strays, 3)} (no images in a known format)")
        self._use([part for part in parts if part.name in kept])
        self._files = [split_path(part.name)[0] for part in self._parts]

    def _use(self, parts: list[_Part]) -> None:
        self._parts, self._starts = parts, [0, *accumulate(part.count for part in parts)]

    def _place(self, index: int) -> tuple[_Part, int]:
        at = bisect.bisect_right(self._starts, index) - 1
        return self._parts[at], index - self._starts[at]

    def join(self, cases: Sequence[Case], order: str) -> tuple[dict[str, Slot], str]:
        held, how = by_id(cases, self._find)
        if not held:
            held, how = self._join_by_order(cases, order)
        elif left := self._starts[-1] - len(set(held.values())):
            log.warning(f"{self.name}: not in the scans, and so left out: {left} of its images.")
        self._tell_of_headers([case for case in cases if case.id in held])
        return {case: Slot(index) for case, index in held.items()}, how

    def _find(self, ids: set[str]) -> dict[str, int]:
        """An id in the file or as its whole name counts over one that is part of a name."""
        claims: dict[bool, dict[str, list[int]]] = {False: {}, True: {}}
        for part, start in zip(self._parts, self._starts, strict=False):
            labels, is_exact = part.ids or [], True
            if not labels and part.count == 1 and self._is_folder:
                is_exact = (stem := stem_of(part.name)) in ids
                inner = Path(part.name).relative_to(self.name).as_posix()
                labels = [stem if is_exact else id_in_name(inner, ids) or ""]
            for index, label in enumerate(labels, start):
                if label in ids:
                    claims[is_exact].setdefault(label, []).append(index)
        found = claims[False] | claims[True]
        for label, (first, *others) in found.items():
            if others:
                raise CtkitError(
                    f"{self._place(first)[0].name} and {self._place(others[0])[0].name} both hold "
                    f"{label}. A folder is one entry: keep one image for each case in it."
                )
        return {label: first for label, (first,) in found.items()}

    def _join_by_order(self, cases: Sequence[Case], order: str) -> tuple[dict[str, int], str]:
        if stated := [label for part in self._parts for label in part.ids or ()]:
            raise no_common_case(self.name, stated, cases)
        if self._is_folder and all(_is_dicom(part) for part in self._parts if not part.fault):
            self._use([_header(self.name)])  # slices go by their position, not their names
            if fault := self._parts[0].fault:
                raise CtkitError(fault)
        if (count := self._starts[-1]) != len(cases):
            raise CtkitError(
                f"{self.name} holds {count} image{'s' * (count > 1)}, and the scans {len(cases)} "
                "cases. Without ids, give one image for each case, in order, with NaN for a gap. "
                "Or give a folder with one file a case, named by its id."
            )

        def read(index: int, case: Case) -> NDArray:
            self.check_size(index, case)
            return self.image(index)

        with contextlib.closing(self):
            return by_order(cases, order, read)

    def _tell_of_headers(self, cases: Sequence[Case]) -> None:
        if doubtful := next((part for part in self._parts if part.doubt), None):
            log.warning(f"{doubtful.name}: {doubtful.doubt}")
        for units in sorted({part.units or "1/mm" for part in self._parts} - {"1/mm"}):
            water = f", with water at {WATER_PER_MM} /mm" if units == "hu" else ""
            log.info(f"{self.name} states its units as {units}, and is converted to 1/mm{water}.")
        for size in {part.pixel_mm for part in self._parts if part.pixel_mm}:
            warn_of_pixels(self.name, size, cases)

    def check_size(self, index: int, case: Case) -> None:
        if (part := self._place(index)[0]).fault:
            raise CtkitError(part.fault)
        check_shape(part.name, part.shape, case)

    def image(self, index: int) -> NDArray:
        part, inner = self._place(index)
        if self._current is None or self._current[0] is not part:
            self.close()
            self._current = part, self._open_files.enter_context(_opened(part.name))
        values = self._current[1].read(inner)
        with np.errstate(all="ignore"):
            if part.units not in (None, "1/mm"):  # clipping to air must not hide minus infinity
                converted = to_per_mm(values, str(part.units), WATER_PER_MM)
                values = np.where(np.isfinite(values), converted, values)
            return values.astype(np.float32, copy=False)

    def close(self) -> None:
        self._current = None
        self._open_files.close()

    def record(self) -> Input:
        digests = []
        for file in self._files:
            with contextlib.suppress(CtkitError), open_input(file) as stream:
                digests.append(sha256_of(stream))
        whole = hashlib.sha256(" ".join(digests).encode()).hexdigest()
        return OutsideInput(self.name, self.name, whole if self._is_folder else "".join(digests))
