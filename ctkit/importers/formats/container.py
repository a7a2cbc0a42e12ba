"""What every format of plain arrays is reduced to."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

LABELS = ("ctkit", "case_id", "group_id", "pixel_mm", "units")
"""The names of small values that describe the arrays beside them."""


@dataclass(kw_only=True)
class StoredArray:
    """An array that has not been read, with its axes in the order that its format shows them.

    `read(axis, start, stop)` gives a range along one axis. `runs` says for each axis how many
    entries cost no more to read than one. `axes` is what the file says of them, as `--axes` would,
    and `orientation_warning` why that may be wrong.
    """

    shape: tuple[int, ...]
    dtype: np.dtype
    read: Callable[[int, int, int], NDArray]
    runs: tuple[int, ...]
    axes: str | None = None
    orientation_warning: str | None = None
    spacing_mm: tuple[float | None, ...] | None = None
    affine: NDArray | None = None
    """From the first three axes and 1 to DICOM's x, y and z in mm: 3 rows of 4."""
    units: str | None = None
    stated_axes: str | None = None  # HDF5's attribute "axes", in the file's own words

    @property
    def is_real(self) -> bool:
        return self.dtype.kind in "fiu"

    def whole(self) -> NDArray:
        return self.read(0, 0, self.shape[0])

    def convert(self, meaning: Callable[[NDArray], NDArray]) -> None:
        """From now on, read what the stored numbers stand for."""
        stored = self.read
        self.read = lambda axis, start, stop: meaning(stored(axis, start, stop).astype(np.float64))


@dataclass
class Container:
    """The arrays of a file by name, and its `LABELS`. MATLAB's habit is to put the cases last."""

    arrays: dict[str, StoredArray]
    labels: dict[str, Any] = field(default_factory=dict)
    is_matlab: bool = False
    is_ctkit: bool = False
    others: list[str] = field(default_factory=list)
    aliases: dict[str, str] = field(default_factory=dict)
    """Further names of arrays, which NeXus files are full of."""
    nested: Callable[[], dict[str, StoredArray]] = dict
    """The arrays inside structures. Finding them means reading them, so it waits for a need."""

    def array(self, key: str) -> StoredArray | None:
        return self.arrays.get(self.aliases.get(key, key))


def held_array(values: NDArray) -> StoredArray:
    def read(axis: int, start: int, stop: int) -> NDArray:
        return values[along(axis, start, stop)]

    return StoredArray(shape=values.shape, dtype=values.dtype, read=read, runs=(1,) * values.ndim)


def along(axis: int, start: int, stop: int) -> tuple[slice, ...]:
    return (*[slice(None)] * axis, slice(start, stop))
