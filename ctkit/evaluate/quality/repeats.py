"""From an entry's files to its repeated images of each object, of which only patches are kept."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from ctkit.checks.data import tell
from ctkit.checks.values import image_doubt
from ctkit.errors import CtkitError, UsageError
from ctkit.evaluate.quality.inserts import Insert, recorded_inserts
from ctkit.files.hashes import image_hash
from ctkit.files.per_case import HAS_INSERTS, INSERTS, REPEAT_OF
from ctkit.geometry import same_length
from ctkit.importers.stack import Stack
from ctkit.units import to_hu, water_in

log = logging.getLogger(__name__)

_NOISE_MM, _NOISE_PIXELS = 48, (16, 96)
_MOST_SHARED_NOISE = 0.5

Image = tuple[Stack, int]


class UnfinishedError(CtkitError):
    pass


@dataclass
class Repeats:
    """The images of one object at one dose. A phantom has no `name`, and a slice its case's id."""

    name: str
    i0: float | None
    group: str
    present: list[Image] = field(default_factory=list)
    absent: list[Image] = field(default_factory=list)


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

    @property
    def radius(self) -> float:
        return self.insert.diameter_mm / 2 / self.pixel_mm

    def distances(self, centre: NDArray | None = None) -> NDArray:
        rows, columns = np.indices(self.present.shape[1:])
        row, column = self.centre if centre is None else centre
        return np.hypot(rows - row, columns - column)


def sorted_images(name: str, present: Sequence[Stack], absent: Sequence[Stack]) -> list[Repeats]:
    """By object and dose. ctkit's phantoms say themselves which images lack the inserts."""
    found: dict[tuple[str, float | None], Repeats] = {}
    for stacks, has_inserts in ((present, True), (absent, False)):
        for stack in stacks:
            if stack.fault:
                raise CtkitError(stack.fault)
            for at in range(stack.shape[0]):
                is_phantom = stack.per_case(INSERTS, at) is not None
                own = "" if is_phantom else str(stack.per_case(REPEAT_OF, at) or "")
                i0 = None if (dose := stack.per_case("i0", at)) is None else float(f"{dose:.6g}")
                group = groups[at] if own and (groups := stack.metadata.group_id) else ""
                repeats = found.setdefault((own, i0), Repeats(own, i0, group))
                is_present = has_inserts and stack.per_case(HAS_INSERTS, at) != 0
                (repeats.present if is_present else repeats.absent).append((stack, at))
    if not (objects := [each for each in found.values() if each.present]):
        raise CtkitError(f"{name} holds no image with inserts. Give those, with these as --absent.")
    if absent and not any(each.absent for each in objects):
        raise CtkitError(
            f"the images of --absent are of other cases or another dose than {name}. Make both "
            "from the same slices, with the same --i0 and with --repeats."
        )
    return objects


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
        log.warning(f"{name} says that its pixels are {odd[0]:.5g} mm, but --pixel-mm counts.")
    return given or stated[0]


def patches_of(
    name: str, repeats: Repeats, inserts: Sequence[Insert], pixel_mm: float
) -> Iterator[Patches]:
    """`inserts` are those that the user named, if any."""
    first, at = repeats.present[0]
    inserts, shape = inserts or recorded_inserts(first, at, pixel_mm), first.shape[1:]
    if not inserts:
        return
    centres = [insert.centre(shape, pixel_mm) for insert in inserts]
    radii = [insert.diameter_mm / 2 / pixel_mm for insert in inserts]
    for number, (centre, radius) in enumerate(zip(centres, radii, strict=True), 1):
        if (centre < radius).any() or (centre + radius > np.array(shape) - 1).any():
            raise CtkitError(
                f"insert {number} lies outside the images of {name}. Its place is in mm from their "
                "centre, with y upwards; check it and the pixel size."
            )
    observed = 2 * max(round(2 * max(radii)), 6) + 1  # as in the FDA's toolbox
    side = int(np.clip(round(_NOISE_MM / pixel_mm), *_NOISE_PIXELS))
    boxes = [_box(centre, max(observed, side), shape) for centre in centres]
    middle, is_uniform = (np.array(shape) - 1) / 2, not repeats.name
    reach = [
        np.abs(centre - middle).max() - radius
        for centre, radius in zip(centres, radii, strict=True)
    ]
    # Without images that lack the inserts, the noise is taken between them if there is room.
    clear = min(side, int(2 * min(reach)) - 2) if is_uniform and not repeats.absent else 0
    between = [_box(middle, clear, shape)] if clear >= _NOISE_PIXELS[0] else []
    present, absent = (
        _cut(name, each, [*boxes, *between]) for each in (repeats.present, repeats.absent)
    )
    _check_independent(name, present[0], absent[0])
    for index, (insert, box) in enumerate(zip(inserts, boxes, strict=True)):
        rows, columns = np.mgrid[box]
        others = np.zeros(rows.shape, bool)
        for other in set(range(len(inserts))) - {index}:
            others |= (
                np.hypot(rows - centres[other][0], columns - centres[other][1]) < radii[other] + 2
            )
        noise = absent[index] if repeats.absent else present[-1 if between else index]
        centre = centres[index] - [box[0].start, box[1].start]
        yield Patches(
            insert,
            pixel_mm,
            present[index],
            absent[index],
            centre,
            others,
            noise,
            observed,
            is_uniform,
        )


def _box(centre: NDArray, side: int, shape: tuple[int, ...]) -> tuple[slice, slice]:
    """A square around the centre, moved inside the image."""
    side = min(side, *shape)
    top, left = np.clip(np.round(centre - (side - 1) / 2), 0, np.array(shape) - side).astype(int)
    return slice(top, top + side), slice(left, left + side)


def _cut(name: str, images: Sequence[Image], boxes: Sequence[tuple[slice, slice]]) -> list[NDArray]:
    """For each box, its values in all images. Each image is read once, and then dropped."""
    cuts = [np.empty((len(images), *np.mgrid[box].shape[1:]), np.float32) for box in boxes]
    for index, (stack, at) in enumerate(images):
        image, units = stack.read(at), stack.units or "1/mm"
        for cut, box in zip(cuts, boxes, strict=True):
            cut[index] = to_hu(image[box].astype(np.float64), units, water_in(stack.source.history))
            if not np.isfinite(cut[index]).all():
                raise UnfinishedError(
                    f"image {at + 1} of {stack.name} is unfinished or holds NaN. To skip it "
                    "could flatter the solver, so reconstruct it again."
                )
        if not index and not stack.run and np.isfinite(image).all():
            tell(stack.name, [image_doubt(image, units)])
    return cuts


def _check_independent(name: str, present: NDArray, absent: NDArray) -> None:
    """Copies, or one seed for both classes, would make every interval too narrow."""
    seen = defaultdict[str, int](int)
    for patch in (*present, *absent):
        seen[image_hash(patch)] += 1
    if 2 < len(seen) < len(present) + len(absent):
        raise CtkitError(f"{name} holds some images more than once. Give each repeat once.")
    if (count := min(len(present), len(absent))) > 2:
        a, b = (
            each[:count] - each[:count].mean(axis=0, dtype=np.float64) for each in (present, absent)
        )
        if np.vdot(a, b) > _MOST_SHARED_NOISE * np.linalg.norm(a) * np.linalg.norm(b) > 0:
            raise CtkitError(
                f"the images of {name} with and without inserts have the same noise. Simulate them "
                "with different values of --seed."
            )
