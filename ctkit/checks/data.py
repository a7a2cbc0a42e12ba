"""All checks of a set of images or scans, on a few of its cases."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ctkit.binning import shrunk, spread_over
from ctkit.checks.angles import angle_doubt
from ctkit.checks.values import image_doubt, sinogram_doubt
from ctkit.checks.window import DEFAULT_WINDOW, Window, usual_attenuation, window_for
from ctkit.geometry import Geometry

log = logging.getLogger(__name__)

_SAMPLES = 4
_SMALL = 64

Read = Callable[[int], NDArray]


def tell(name: str, doubts: Iterable[str | None]) -> None:
    """Warn of the first doubt, if there is any: later ones often follow from it."""
    with np.errstate(all="ignore"):  # the values may be absurd
        if doubt := next(filter(None, doubts), None):
            log.warning(f"{name}: {doubt}")


def _places(count: int) -> list[int]:
    return spread_over(range(count), _SAMPLES)


@dataclass
class ImageSample:
    name: str
    count: int
    read: Read
    pixel_mm: float | None = None

    @cached_property
    def images(self) -> list[NDArray]:
        read = map(self.read, _places(self.count))
        return [image for image in read if np.isfinite(image).all()]

    def check_values(self) -> None:
        tell(self.name, (image_doubt(each, "1/mm", self.pixel_mm) for each in self.images))

    def attenuation(self) -> float:
        return usual_attenuation(np.array([shrunk(x, min(_SMALL, len(x))) for x in self.images]))

    def window(self) -> Window:
        return window_for(self.attenuation())


@dataclass
class ScanSample:
    """The checks that project import the projector only then, as it is slow to load."""

    name: str
    count: int
    geometry: Geometry
    read: Read
    read_truth: Read | None = None
    is_degraded: bool = False
    """Whether faults were simulated, so that the truth is not meant to fit."""
    _has_checked_truth: bool = field(default=False, init=False)

    @cached_property
    def _cases(self) -> list[tuple[NDArray, ...]]:
        readers = [read for read in (self.read, self.read_truth) if read]
        cases = [tuple(read(at) for read in readers) for at in _places(self.count)]
        return [case for case in cases if all(np.isfinite(each).all() for each in case)]

    @property
    def sinograms(self) -> NDArray:
        return np.array([case[0] for case in self._cases])

    @cached_property
    def truth(self) -> ImageSample | None:
        if not self.read_truth:
            return None
        truths, name = [case[1] for case in self._cases], f"the truth of {self.name}"
        return ImageSample(name, len(truths), truths.__getitem__, self.geometry.pixel_mm)

    def check_sinograms(self) -> None:
        tell(self.name, map(sinogram_doubt, self.sinograms))

    def check_values(self) -> None:
        self.check_sinograms()
        if self.truth:
            self.truth.check_values()

    def check_geometry(self) -> None:
        from ctkit.checks.detector import crop_doubt, truncation_doubt

        tell(self.name, [angle_doubt(self.geometry.angles)])
        checks = [truncation_doubt] if self.truth else [truncation_doubt, crop_doubt]
        sound = [each for each in self.sinograms if not sinogram_doubt(each)]
        tell(self.name, (check(self.geometry, each) for check in checks for each in sound))

    def check_truth(self) -> None:
        if not (self.truth and self._cases) or self.is_degraded or self._has_checked_truth:
            return
        from ctkit.checks.truth import truth_doubt

        self._has_checked_truth, truths = True, np.array(self.truth.images)
        tell(self.name, [truth_doubt(self.geometry, self.sinograms, truths, self._other_truths)])

    def _other_truths(self, most: int) -> Iterable[NDArray]:
        """The neighbours of each sampled case, where a wrong order most often puts its own."""
        assert self.read_truth is not None
        reach = most // (2 * _SAMPLES)
        near = {(at + i) % self.count for at in _places(self.count) for i in range(-reach, reach)}
        truths = map(self.read_truth, range(self.count) if self.count <= most else sorted(near))
        return (truth for truth in truths if np.isfinite(truth).all())

    def window(self) -> Window:
        if self.truth:
            return self.truth.window()
        if not self._cases:
            return DEFAULT_WINDOW
        from ctkit.checks.coarse import CoarseScan

        images = CoarseScan(self.geometry).measured(self.sinograms).mean(axis=0)
        return window_for(usual_attenuation(images))
