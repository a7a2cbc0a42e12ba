"""A case: one slice that entries are judged on, with its truth."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ctkit.importers.planes import Plane
from ctkit.importers.stack import SlicePosition, Stack


@dataclass(eq=False, kw_only=True)
class Case(ABC):
    """`shape` is that of an entry's image, and `origin` names the file of the truth."""

    id: str
    group: str
    mask: NDArray
    shape: tuple[int, int]
    origin: str
    pixel_mm: float | None
    water: float
    has_water_scale: bool = True
    has_truth: bool = True
    has_own_id: bool = True
    enlarges: bool = False
    """Whether an image with fewer pixels is taken to show the same field, and is enlarged."""
    position: SlicePosition | None = None
    stack: Stack | None = None
    at: int = 0
    """The truth's index in `stack`, if it came as an image."""

    @abstractmethod
    def truth(self) -> NDArray: ...

    @abstractmethod
    def lesions(self) -> NDArray | None: ...

    @cached_property
    @abstractmethod
    def measurement_hash(self) -> str: ...

    def baseline(self) -> NDArray | None:
        """The image of `--baseline`, if any. For scans, `scan_cases.baselines` makes the FBP."""
        return None

    @property
    def plane(self) -> Plane | None:
        return self.stack.planes[self.at] if self.stack and self.stack.planes else None

    @property
    def label(self) -> str:
        """For messages: the id of a DICOM slice does not say which one it is."""
        return f"{self.id} (at {self.position.position_mm:g} mm)" if self.position else self.id

    def on_the_mask(self, image: NDArray) -> NDArray:
        if image.shape == self.mask.shape:
            return image
        padded = np.zeros(self.mask.shape, image.dtype)
        padded[self.mask] = image.ravel()
        return padded

    def unpadded(self, image: NDArray) -> NDArray:
        return image if image.shape == self.shape else image[self.mask].reshape(self.shape)


ImageOf = Callable[[Case], NDArray]
