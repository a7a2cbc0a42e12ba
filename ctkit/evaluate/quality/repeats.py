"""An entry's repeated images of each object, and the squares of them that are measured."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray

from ctkit.caveats import Check, refuse, warn
from ctkit.checks.problems import refuse_or_warn
from ctkit.checks.values import image_problem
from ctkit.errors import CtkitError, UsageError
from ctkit.evaluate.quality.inserts import Insert
from ctkit.evaluate.quality.noise import robust_sd
from ctkit.files.per_case import ACQUISITION, HAS_INSERTS, INSERTS, REPEAT_OF
from ctkit.files.pseudonyms import public_groups
from ctkit.geometry import same_length
from ctkit.importers.stack import Stack
from ctkit.units import to_hu

_PHANTOM_ID = re.compile(r"(?:low-contrast|inserts)\d+-(without|with)")
_KEPT_BYTES = 64 << 20
_ABOVE_WATER_HU = 500
OTHER_MATTER_HU = 100
"""A place that differs by this much from the background is no part of it."""
_LEAST_FOR_A_SPREAD = 5

Image = tuple[Stack, int]
Box = tuple[slice, slice]


class UnfinishedError(CtkitError):
    pass


@dataclass
class Repeats:
    """The images of one object at one dose. A phantom has no `name`, and a slice its case's id."""

    entry: str
    """The entry's name in messages."""
    history: Sequence[dict[str, Any]]
    name: str
    i0: float | None
    group: str
    present: list[Image] = field(default_factory=list)
    absent: list[Image] = field(default_factory=list)
    _kept: dict[Image, NDArray] = field(default_factory=dict)

    @property
    def are_simulated(self) -> bool:
        """Simulated images are known to be repeats, however a solver has treated them."""
        stack, at = self.present[0]
        return stack.per_case(REPEAT_OF, at) is not None or bool(_phantom_in(stack, at))

    @property
    def are_from_a_scanner(self) -> bool:
        stack, at = self.present[0]
        return not stack.run and stack.per_case(ACQUISITION, at) is not None

    def refuse(self, check: Check, cause: str) -> None:
        refuse(check, self.entry, cause, self.history)

    def warn(self, check: Check, cause: str) -> None:
        warn(check, self.entry, cause, self.history)

    def mean_and_noise(self, images: Sequence[Image]) -> tuple[NDArray, NDArray]:
        """The mean image, and a sum with changing signs, which holds as much noise and no more.

        Some of the images are kept, since they will be cut next and decoding is slow.
        """
        sums = np.zeros((2, *self.present[0][0].shape[1:]))
        halves = np.arange(len(images)) // (2 if len(images) > 3 else 1) % 2
        for image, half in zip(images, halves, strict=True):
            values = self._in_hu(image)
            if len(self._kept) * values.nbytes < _KEPT_BYTES:
                self._kept[image] = values
            sums[half] += values
        sums[~np.isfinite(sums)] = 0
        if len(images) < 2:
            return sums[0], sums[1]
        first, second = np.bincount(halves)
        noise = (sums[0] / first - sums[1] / second) * np.sqrt(first * second) / len(images)
        return sums.sum(axis=0) / len(images), noise

    def cut(self, images: Sequence[Image], boxes: Sequence[Box]) -> list[NDArray]:
        """For each box, its values in all images."""
        cuts = [np.empty((len(images), *np.mgrid[box].shape[1:]), np.float32) for box in boxes]
        for index, (stack, at) in enumerate(images):
            values = self._in_hu((stack, at))
            for cut, box in zip(cuts, boxes, strict=True):
                cut[index] = values[box]
                if not np.isfinite(cut[index]).all():
                    raise UnfinishedError(
                        f"image {at + 1} of {stack.name} is unfinished or holds NaN. To skip it "
                        "could flatter the solver, so reconstruct it again."
                    )
        return cuts

    def forget(self) -> None:
        self._kept.clear()

    def _in_hu(self, image: Image) -> NDArray:
        if image in self._kept:
            return self._kept[image]
        stack, at = image
        values = np.asarray(stack.read(at), np.float32)
        return to_hu(values, stack.units or "1/mm", stack.water)

    def check_values(self, pixel_mm: float) -> None:
        """Check the units of plain arrays, which the user gave or left out."""
        for stack, at in (*self.present[:1], *self.absent[:1]):
            if stack.run or stack.is_dicom or not np.isfinite(image := stack.read(at)).all():
                continue
            # A small field of view may well show no air.
            if stack.units != "hu" or np.median(image) > _ABOVE_WATER_HU:
                refuse_or_warn(
                    self.entry,
                    [image_problem(image, stack.units or "1/mm", pixel_mm)],
                    self.history,
                )


@dataclass
class Patches:
    """Squares around one insert, in HU, as (image, row, column). Lengths are in pixels."""

    insert: Insert
    pixel_mm: float
    present: NDArray
    absent: NDArray
    centre: NDArray
    """The insert's row and column in the squares."""
    others: NDArray
    """Where other inserts lie in them."""
    noise: NDArray
    """Squares without an insert, where there are any."""
    observed: int
    """The side of the region that the Hotelling observer sees."""
    is_uniform: bool
    """Whether the insert lies in a phantom, and not in anatomy."""
    stride: int = 1
    """How far apart two images must be to have independent noise."""
    may_move: bool = False
    """Whether the images are of a real phantom, which may have moved between them."""

    @property
    def radius(self) -> float:
        return self.insert.diameter_mm / 2 / self.pixel_mm

    def distances(self, centre: NDArray | None = None) -> NDArray:
        rows, columns = np.indices(self.present.shape[1:])
        row, column = self.centre if centre is None else centre
        return np.hypot(rows - row, columns - column)

    @cached_property
    def core(self) -> NDArray:
        distance = self.distances()
        return distance <= max(0.6 * self.radius, distance.min(), 0.75)

    @cached_property
    def beyond(self) -> NDArray:
        """Where the insert's blurred edge does not reach."""
        return self.distances() > 1.4 * self.radius + 1.5

    @cached_property
    def ring(self) -> NDArray:
        """The background. In a phantom, that is neither air nor a rod that was not named."""
        around = self.beyond & (self.distances() <= 2 * self.radius + 4)
        is_free = around & ~self.others
        if self.is_uniform and is_free.any():
            mean = self.present.mean(axis=0)
            usual = max(OTHER_MATTER_HU, 6 * robust_sd(mean[is_free]))
            is_other = self.beyond & (np.abs(mean - np.median(mean[is_free])) > usual)
            is_free &= ~scipy.ndimage.binary_dilation(is_other, iterations=2)
        return is_free if is_free.any() else around

    @cached_property
    def signal(self) -> NDArray:
        """The mean image of the insert alone."""
        mean = self.present.mean(axis=0, dtype=np.float64)
        if len(self.absent):
            mean -= self.absent.mean(axis=0, dtype=np.float64)
        return mean - mean[self.ring].mean()

    @property
    def contrast(self) -> float:
        return float(self.signal[self.core].mean())

    @cached_property
    def contrast_error(self) -> float:
        variance = 0.0
        for images in (self.present, self.absent):
            if len(images) >= _LEAST_FOR_A_SPREAD:
                each = images[:, self.core].mean(axis=1) - images[:, self.ring].mean(axis=1)
                variance += each.var(ddof=1, dtype=np.float64) / len(images[:: self.stride])
            elif len(images):  # about four neighbouring pixels share their noise
                variance += 4 * self.signal[self.ring].var() / self.core.sum()
        return float(np.sqrt(variance))


def sorted_images(
    name: str,
    present: Sequence[Image],
    absent: Sequence[Image],
    history: Sequence[dict[str, Any]],
    needs_inserts: bool,
) -> list[Repeats]:
    """The images by object and dose. ctkit's phantoms record which images lack the inserts."""
    found: dict[tuple[str, float | None], Repeats] = {}
    labels: dict[Stack, dict[str, str]] = {}
    # The FDA's LCD-CT toolbox keeps both kinds in one folder.
    if {stack.source.path.stem for stack, _ in present} == {"signal_present", "signal_absent"}:
        absent = [*absent, *(x for x in present if x[0].source.path.stem == "signal_absent")]
        present = [x for x in present if x[0].source.path.stem == "signal_present"]
    for images, has_inserts in ((present, True), (absent, False)):
        for stack, at in images:
            is_phantom = stack.per_case(INSERTS, at) is not None
            own = "" if is_phantom else str(stack.per_case(REPEAT_OF, at) or "")
            dose = stack.per_case("i0", at)
            i0 = None if dose is None else float(f"{dose:.6g}")
            group = ""
            if own and stack.ids and (groups := stack.metadata.group_id):
                if stack not in labels:
                    labels[stack] = public_groups(stack.ids, groups)
                group = labels[stack][groups[at]]
            repeats = found.setdefault((own, i0), Repeats(name, history, own, i0, group))
            is_present = has_inserts and not _lacks_inserts(stack, at)
            (repeats.present if is_present else repeats.absent).append((stack, at))
    if not (objects := [each for each in found.values() if each.present]):
        if needs_inserts or absent:
            raise CtkitError(
                f"{name} holds no image with inserts. Give those, with these as --absent."
            )
        return [replace(each, present=each.absent, absent=[]) for each in found.values()]
    if absent and not any(each.absent for each in objects):
        raise CtkitError(
            f"the images of --absent are of other cases or another dose than {name}. Make both "
            "from the same slices, with the same --i0 and with --repeats."
        )
    return objects


def _lacks_inserts(stack: Stack, at: int) -> bool:
    return stack.per_case(HAS_INSERTS, at) == 0 or _phantom_in(stack, at) == "without"


def _phantom_in(stack: Stack, at: int) -> str:
    """An outside reconstruction of ctkit's phantom may keep its ids: "with" or "without" rods."""
    match = _PHANTOM_ID.search(stack.ids[at] if stack.ids else stack.source.path.stem)
    return match[1] if match else ""


def pixel_of(name: str, stacks: Sequence[Stack], given: float | None) -> float:
    if len({stack.shape[1:] for stack in stacks}) > 1:
        raise CtkitError(f"the images of {name} differ in size. Give repeats on one grid.")
    stated = [stack.pixel_mm for stack in stacks if stack.pixel_mm]
    if given is None and not stated:
        raise UsageError(f"{name} does not state the size of its pixels. Give --pixel-mm.")
    if odd := [size for size in stated if not same_length(size, given or stated[0])]:
        if given is None:
            raise CtkitError(
                f"the images of {name} differ in pixel size. Give repeats on one grid."
            )
        cause = f"it says that its pixels are {odd[0]:.5g} mm, but --pixel-mm {given:g} counts."
        warn(Check.VALUES, name, cause)
    return given or stated[0]
