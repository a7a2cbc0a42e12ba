"""Cases that come as images alone, such as full-dose slices, with no sinogram anywhere."""

import contextlib
import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ctkit.caveats import settled
from ctkit.errors import CtkitError, some
from ctkit.evaluate.scoring.case import Case
from ctkit.evaluate.scoring.join import join_cases
from ctkit.evaluate.scoring.places import Place
from ctkit.files.hashes import image_hash
from ctkit.files.per_case import LESION_MASK
from ctkit.importers.clues import tell_apart
from ctkit.importers.patients import AUTO, find_patients
from ctkit.importers.source import SourceFile, give_labels
from ctkit.importers.stack import Stack

log = logging.getLogger(__name__)


@dataclass(eq=False, kw_only=True)
class ImageCase(Case):
    """Every pixel of the image counts. If it is not square, it is padded outside the mask."""

    place: Place
    baseline_place: Place | None = None

    def truth(self) -> NDArray:
        return self._sound(self.place)

    def baseline(self) -> NDArray | None:
        return self.baseline_place and self._sound(self.baseline_place)

    def _sound(self, place: Place) -> NDArray:
        if not np.isfinite(image := place.image(self)).all():
            raise CtkitError(
                f"{place.stack.name}: case {self.id} holds NaN or infinity. Mend or remove it."
            )
        return image

    def lesions(self) -> NDArray | None:
        labels = self.place.stack.per_case(LESION_MASK, self.place.at)
        return labels if np.shape(labels) == self.mask.shape else None

    @cached_property
    def measurement_hash(self) -> str:
        """The baseline stands for what the solvers were given."""
        baseline = self.baseline()
        return image_hash(self.truth() if baseline is None else baseline)


def truth_cases(source: SourceFile, stacks: Sequence[Stack], rule: str | None) -> list[ImageCase]:
    """The cases, with the ids and patients that `import` would give. `rule` is `--patients`."""
    if skipped := [stack.name for stack in stacks if stack.is_no_slice]:
        log.info(f"skipped {some(skipped, 3)} (no axial CT slices)")
    if broken := [stack.fault for stack in stacks if stack.fault and not stack.is_no_slice]:
        raise CtkitError(broken[0])
    stacks = [stack for stack in stacks if not stack.fault]
    give_labels(stack.source for stack in stacks if not (stack.ids or stack.slices))
    places = [(stack, at) for stack in stacks for at in range(stack.shape[0])]
    clues = [each for s in stacks for each in s.clues(s.case_ids(s.source.label or ""))]
    tell_apart(clues)
    if repeated := [case for case, count in Counter(c.case_id for c in clues).items() if count > 1]:
        paths = [each.path for each in clues if each.case_id == repeated[0]]
        raise CtkitError(
            f"{source.name} holds {some(repeated, 3)} more than once, as in {some(paths, 2)}. Keep "
            "one of each."
        )
    with settled() if rule is None else contextlib.nullcontext():
        groups = find_patients(clues, rule or AUTO, source.name)
    masks = {shape: _mask(shape) for shape in {stack.shape[1:] for stack in stacks}}
    water = stacks[0].water
    cases = [
        ImageCase(
            id=own.case_id,
            group=group,
            mask=masks[stack.shape[1:]],
            shape=stack.shape[1:],
            origin=source.name,
            pixel_mm=stack.pixel_mm,
            water=water,
            has_own_id=bool(stack.ids),
            position=stack.slices[at] if stack.slices else None,
            place=Place(stack, at),
            stack=stack,
            at=at,
        )
        for (stack, at), own, group in zip(places, clues, groups, strict=True)
    ]
    return _in_order(cases)


def _in_order(cases: list[ImageCase]) -> list[ImageCase]:
    """DICOM goes by patient and position, for entries that are joined by order."""
    places = {case: case.position for case in cases if case.position}
    if len(places) < len(cases):
        return cases
    # A patient's series are kept apart where they overlap, as those of two doses do.
    counts = Counter((place.group, place.along) for place in places.values())
    overlapping = {group for (group, _), count in counts.items() if count > 1}
    runs = {
        case: (place.group, place.case_id.rpartition("-")[0] if place.group in overlapping else "")
        for case, place in places.items()
    }
    order = {run: at for at, run in enumerate(dict.fromkeys(runs.values()))}
    return sorted(cases, key=lambda case: (order[runs[case]], places[case].along))


def _mask(shape: tuple[int, int]) -> NDArray:
    mask = np.zeros((max(shape),) * 2, bool)
    top, left = ((len(mask) - length) // 2 for length in shape)
    mask[top : top + shape[0], left : left + shape[1]] = True
    return mask


def attach_baseline(
    source: SourceFile, stacks: Sequence[Stack], cases: Sequence[ImageCase]
) -> None:
    places, how = join_cases(source, stacks, cases, "auto", is_baseline=True)
    if lacking := [case.label for case in cases if case.id not in places]:
        raise CtkitError(
            f"the baseline {source.name} has no image for {some(lacking, 3)}. Give one for each "
            "case of the truth, or leave --baseline out."
        )
    log.info(f"the baseline {source.name} is joined to the truth {how}.")
    for case in cases:
        case.baseline_place = places[case.id]
