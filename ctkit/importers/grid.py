"""Choosing one square grid for many images, and putting them on it."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from ctkit.caveats import Check, warn
from ctkit.errors import CtkitError
from ctkit.geometry import same_length
from ctkit.importers.source import ImportedCase
from ctkit.limits import MOST_PIXELS_A_SIDE

log = logging.getLogger(__name__)

_NOTABLE_LOSS = 1e-3


def keeping_field(field_mm: float, size: int | None, pixel_mm: float | None) -> tuple[int, float]:
    """A grid from its side, its pixel, or both. What is left out is chosen to cover the field."""
    if pixel_mm is None:
        assert size is not None
        return size, field_mm / size
    size = size or math.ceil(field_mm / pixel_mm * (1 - 1e-5))
    if size > MOST_PIXELS_A_SIDE:
        raise CtkitError(
            f"pixels of {pixel_mm:g} mm give images of {size} x {size}. Check that --pixel-mm is "
            "in mm, or give a smaller --size."
        )
    return size, pixel_mm


def choose_grid(
    images: Sequence[ImportedCase], size: int | None, pixel_mm: float | None
) -> tuple[int, float | None]:
    """The side and the pixel size, which is None if neither the files nor the flags tell it."""
    bare = [case for case in images if case.spacing_mm is None]
    for case in bare:
        if size is None and case.shape[0] != case.shape[1]:
            raise CtkitError(
                f"{case.source.name} holds arrays of {case.shape[0]} x {case.shape[1]}, which is "
                "not square. Give --geometry if they are sinograms, or --size to pad them. If the "
                "cases do not come first, give --axes."
            )
    if bare and pixel_mm is None and len(bare) < len(images):
        raise CtkitError(
            f"{bare[0].source.name} does not state its pixel size, unlike the other inputs. "
            "Give --pixel-mm."
        )
    if size is None and pixel_mm is None:
        return _shared_grid(images)
    if bare and pixel_mm is None:
        assert size is not None
        return size, None
    fields = [_field_mm(case.shape, _spacing(case, pixel_mm or math.nan)) for case in images]
    grid = keeping_field(max(fields), size, pixel_mm)
    if None in (size, pixel_mm) and not same_length(min(fields), max(fields)):
        log.info(
            "the images are between %.4g and %.4g mm wide, and the grid covers the largest. For "
            "another grid, give both --size and --pixel-mm.",
            min(fields),
            max(fields),
        )
    return grid


def _shared_grid(images: Sequence[ImportedCase]) -> tuple[int, float | None]:
    first = images[0]
    side, pixel = first.shape[0], _spacing(first, 1)[0]
    for case in images:
        if case.shape != (side, side) or not all(same_length(pixel, s) for s in _spacing(case, 1)):
            other = ", which is not square" if case is first else f", but {_describe(case)}"
            raise CtkitError(
                f"{_describe(first)}{other}. Put the images on one square grid with --size, "
                "--pixel-mm or both."
            )
    return side, None if first.spacing_mm is None else pixel


def _describe(case: ImportedCase) -> str:
    lengths = " x ".join(f"{length:.6g}" for length in dict.fromkeys(case.spacing_mm or ()))
    pixels = f"{case.source.name} has {case.shape[0]} x {case.shape[1]} pixels"
    return f"{pixels} of {lengths} mm" if lengths else pixels


def _spacing(case: ImportedCase, otherwise: float) -> tuple[float, float]:
    return case.spacing_mm or (otherwise, otherwise)


def _field_mm(shape: tuple[int, int], spacing_mm: tuple[float, float]) -> float:
    return max(shape[0] * spacing_mm[0], shape[1] * spacing_mm[1])


def resample(
    image: NDArray, spacing_mm: tuple[float, float], size: int, pixel_mm: float
) -> tuple[NDArray, float]:
    """The image on a grid with the same centre, and the share of its attenuation that falls off.

    Each new pixel is the mean of the old image over its area. That keeps the integral exactly,
    averages away what a coarser grid cannot show, and neither rings nor goes below air.
    """
    rows, columns = (
        _overlaps(count, 1.0 if same_length(step, pixel_mm) else step / pixel_mm, size)
        for count, step in zip(image.shape, spacing_mm, strict=True)
    )
    amount = np.abs(image, dtype=np.float64)
    whole = amount.sum() * spacing_mm[0] * spacing_mm[1] / pixel_mm**2
    kept = (rows @ amount @ columns.T).sum()
    return rows @ image @ columns.T, 1 - kept / whole if whole else 0.0


def _overlaps(count: int, step: float, size: int) -> sparse.csr_array:
    """The length that each new pixel shares with each old one, in new pixels."""
    old = (np.arange(count + 1) - count / 2) * step
    new = np.arange(size + 1) - size / 2
    cuts = np.union1d(old, new)
    cuts = cuts[np.abs(cuts) <= min(old[-1], new[-1])]
    places = [np.searchsorted(edges, cuts[:-1], side="right") - 1 for edges in (new, old)]
    return sparse.csr_array((np.diff(cuts), tuple(places)), shape=(size, count))


@dataclass
class Regridder:
    """Reads images onto one grid. Bare arrays have pixels of `bare_mm`, or else fill the field."""

    size: int
    pixel_mm: float
    bare_mm: float | None
    _losses: dict[str, float] = field(default_factory=dict)

    def __call__(self, case: ImportedCase) -> NDArray:
        if self.keeps(case):
            return case.values()
        image, lost = resample(case.values(), self._spacing(case), self.size, self.pixel_mm)
        if lost > _NOTABLE_LOSS:
            self._losses[f"{case.case_id} in {case.source.name}"] = lost
        return image

    def keeps(self, case: ImportedCase) -> bool:
        """Whether an image is on the grid already."""
        same_pixels = all(same_length(step, self.pixel_mm) for step in self._spacing(case))
        return same_pixels and case.shape == (self.size, self.size)

    def _spacing(self, case: ImportedCase) -> tuple[float, float]:
        return _spacing(case, self.bare_mm or self.pixel_mm * (self.size / max(case.shape)))

    def warn_of_losses(self) -> None:
        if self._losses:
            worst = max(self._losses, key=self._losses.__getitem__)
            warn(
                Check.GRID,
                worst,
                f"the field of {self.size * self.pixel_mm:.4g} mm cuts off attenuation in "
                f"{len(self._losses)} of the images, at worst {100 * self._losses[worst]:.1f} %. "
                "Raise --size or --pixel-mm to keep it.",
            )
