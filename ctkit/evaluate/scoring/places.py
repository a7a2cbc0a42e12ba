"""Where the image of a case lies in an entry, and reading it from there."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ctkit.errors import CtkitError
from ctkit.evaluate.scoring.case import Case
from ctkit.evaluate.scoring.pixel_maps import PixelMap, pixel_map
from ctkit.files.reconstructions import CaseRecord
from ctkit.importers.name_pairs import without_ending
from ctkit.importers.planes import Plane
from ctkit.importers.stack import Stack
from ctkit.units import to_per_mm


class Place(NamedTuple):
    """One image of a stack. The scores record its index, and its file's hash."""

    stack: Stack
    at: int
    is_moved: bool = False
    """Whether the image is shifted, flipped or turned onto the truth's grid, as the headers say."""

    @property
    def record(self) -> CaseRecord:
        return self.stack.records[self.at] if self.stack.records else CaseRecord()

    @property
    def plane(self) -> Plane | None:
        return self.stack.planes[self.at] if self.stack.planes else None

    def pixel_map(self, case: Case) -> PixelMap | None:
        if self.plane is None or case.plane is None:
            return None
        return pixel_map(self.plane, case.plane, case.shape)

    def is_enlarged(self, case: Case) -> bool:
        (rows, columns), (true_rows, true_columns) = self.stack.shape[1:], case.shape
        is_alike = rows * true_columns == columns * true_rows
        return case.enlarges and not self.is_moved and 1 < rows < true_rows and is_alike

    def misfit(self, case: Case) -> str:
        """Why the image cannot be that of the case, found without reading it."""
        fits = self.stack.shape[1:] == case.shape or self.is_enlarged(case)
        if self.stack.fault or self.is_moved or fits:
            return self.stack.fault
        return (
            f"{self.stack.name} has images of {self.stack.shape[1:]} pixels, and "
            f"{case.origin} of {case.shape}. Reconstruct on the same grid."
        )

    def image(self, case: Case) -> NDArray:
        """In 1/mm, as float32. It may hold NaN."""
        if misfit := self.misfit(case):
            raise CtkitError(misfit)
        values = self.stack.read(self.at)
        with np.errstate(all="ignore"):
            values = to_per_mm(values, self.stack.units or "1/mm", case.water)
            if self.is_moved and (moved := self.pixel_map(case)):
                values = moved.applied(values, case.shape)
            if self.is_enlarged(case):
                values = _enlarged(values, case.shape[0] / len(values))
            return case.on_the_mask(values.astype(np.float32, copy=False))


def _enlarged(image: NDArray, factor: float) -> NDArray:
    from scipy.ndimage import zoom  # slow to load

    return zoom(image.astype(np.float32), factor, order=1, mode="nearest", grid_mode=True)


Places = dict[Case, Place]


def places_in(stacks: Sequence[Stack]) -> list[Place]:
    return [Place(stack, at) for stack in stacks for at in range(stack.shape[0])]


def file_name(stack: Stack) -> Path:
    return without_ending(stack.source.path)


def series_name(stack: Stack) -> Path:
    """The file of a volume, or the folder of a slice."""
    return file_name(stack) if stack.shape[0] > 1 else stack.source.path.parent
