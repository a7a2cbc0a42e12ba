"""From an entry's files to its repeated images of each object, of which only patches are kept."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from ctkit.checks.data import tell
from ctkit.checks.values import image_doubt
from ctkit.errors import CtkitError, UsageError
from ctkit.evaluate.quality.inserts import Insert, recorded_inserts
from ctkit.evaluate.quality.placement import has_two_halves, placement_doubt, rod_contrast
from ctkit.files.hashes import image_hash
from ctkit.files.per_case import HAS_INSERTS, INSERTS, REPEAT_OF
from ctkit.geometry import same_length
from ctkit.importers.stack import Stack
from ctkit.units import to_hu, water_in

log = logging.getLogger(__name__)

_NOISE_MM, _NOISE_PIXELS = 48, (16, 96)
_OBSERVED_MM = 20  # the region of the FDA's toolbox for the rods of its phantom
_MOST_SHARED_NOISE = 0.5
_ID_WITHOUT_RODS = re.compile(r"low-contrast\d+-without")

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
                is_present = has_inserts and not _lacks_inserts(stack, at)
                (repeats.present if is_present else repeats.absent).append((stack, at))
    if not (objects := [each for each in found.values() if each.present]):
        raise CtkitError(f"{name} holds no image with inserts. Give those, with these as --absent.")
    if absent and not any(each.absent for each in objects):
        raise CtkitError(
            f"the images of --absent are of other cases or another dose than {name}. Make both "
            "from the same slices, with the same --i0 and with --repeats."
        )
    return objects


def _lacks_inserts(stack: Stack, at: int) -> bool:
    """An outside reconstruction of ctkit's phantom may still have its ids."""
    label = stack.ids[at] if stack.ids else stack.source.path.stem
    return stack.per_case(HAS_INSERTS, at) == 0 or bool(_ID_WITHOUT_RODS.search(label))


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
    name: str, repeats: Repeats, named: Sequence[Insert], pixel_mm: float
) -> Iterator[Patches]:
    """`named` are the inserts that the user gave, if any."""
    first, at = repeats.present[0]
    inserts, shape = named or recorded_inserts(first, at, pixel_mm), first.shape[1:]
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
    side = int(np.clip(round(_NOISE_MM / pixel_mm), *_NOISE_PIXELS))
    least = int(np.clip(round(_OBSERVED_MM / 2 / pixel_mm), 6, _NOISE_PIXELS[1] // 2))
    observed = [2 * max(round(2 * radius), least) + 1 for radius in radii]
    boxes = [_box(at, max(own, side), shape) for at, own in zip(centres, observed, strict=True)]
    centres_in_boxes = [
        centre - [box[0].start, box[1].start] for centre, box in zip(centres, boxes, strict=True)
    ]
    middle, is_uniform = (np.array(shape) - 1) / 2, not repeats.name
    reach = [
        np.abs(centre - middle).max() - radius
        for centre, radius in zip(centres, radii, strict=True)
    ]
    # Without images that lack the inserts, the noise is taken between them if there is room.
    clear = min(side, int(2 * min(reach)) - 2) if is_uniform and not repeats.absent else 0
    between = [_box(middle, clear, shape)] if clear >= _NOISE_PIXELS[0] else []
    (present, with_them), (absent, without) = (
        _cut(name, each, [*boxes, *between]) for each in (repeats.present, repeats.absent)
    )
    _check_independent(name, present[0], absent[0])
    if named and not repeats.absent:
        _check_one_kind(name, named, present, centres_in_boxes, radii)
    can_tell = named and (is_uniform or repeats.absent)
    if can_tell and (doubt := placement_doubt(with_them - without, named, pixel_mm)):
        log.warning(f"the inserts in {name} {doubt}. They are measured as given.")
    for index, (insert, box) in enumerate(zip(inserts, boxes, strict=True)):
        rows, columns = np.mgrid[box]
        others = np.zeros(rows.shape, bool)
        for other in set(range(len(inserts))) - {index}:
            others |= (
                np.hypot(rows - centres[other][0], columns - centres[other][1]) < radii[other] + 2
            )
        noise = absent[index] if repeats.absent else present[-1 if between else index]
        yield Patches(
            insert,
            pixel_mm,
            present[index],
            absent[index],
            centres_in_boxes[index],
            others,
            noise,
            observed[index],
            is_uniform,
        )


def _box(centre: NDArray, side: int, shape: tuple[int, ...]) -> tuple[slice, slice]:
    """A square around the centre, moved inside the image."""
    side = min(side, *shape)
    top, left = np.clip(np.round(centre - (side - 1) / 2), 0, np.array(shape) - side).astype(int)
    return slice(top, top + side), slice(left, left + side)


def _cut(
    name: str, images: Sequence[Image], boxes: Sequence[tuple[slice, slice]]
) -> tuple[list[NDArray], NDArray]:
    """For each box, its values in all images; and the mean image. Each is read only once."""
    cuts = [np.empty((len(images), *np.mgrid[box].shape[1:]), np.float32) for box in boxes]
    mean = np.zeros((), np.float32)
    for index, (stack, at) in enumerate(images):
        image, units = stack.read(at), stack.units or "1/mm"
        in_hu = to_hu(np.asarray(image, np.float32), units, water_in(stack.source.history))
        mean = mean + in_hu / len(images)
        for cut, box in zip(cuts, boxes, strict=True):
            cut[index] = in_hu[box]
            if not np.isfinite(cut[index]).all():
                raise UnfinishedError(
                    f"image {at + 1} of {stack.name} is unfinished or holds NaN. To skip it "
                    "could flatter the solver, so reconstruct it again."
                )
        if not index and not stack.run and np.isfinite(image).all():
            tell(stack.name, [image_doubt(image, units)])
    return cuts, mean


def _check_one_kind(
    name: str,
    inserts: Sequence[Insert],
    cuts: Sequence[NDArray],
    centres: Sequence[NDArray],
    radii: Sequence[float],
) -> None:
    """A stack that also holds the images without inserts would give half of every contrast."""
    contrasts = [rod_contrast(*each) for each in zip(cuts, centres, radii, strict=False)]
    if has_two_halves(np.array([x.contrast_hu * x.diameter_mm**2 for x in inserts]) @ contrasts):
        raise CtkitError(
            f"the inserts differ between the first and the second half of {name}. Put the images "
            "without inserts into a file or folder of their own, and give that as --absent."
        )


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
