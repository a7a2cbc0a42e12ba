"""Cases that come as images alone, such as full-dose slices, with no sinogram anywhere."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ctkit.errors import CtkitError, some
from ctkit.evaluate.scoring.cases import Case
from ctkit.evaluate.scoring.entry_files import inner_stem
from ctkit.evaluate.scoring.matching import Place, match_cases
from ctkit.files.hashes import image_hash
from ctkit.files.per_case import LESION_MASK
from ctkit.importers.source import SourceFile
from ctkit.importers.stack import Stack

log = logging.getLogger(__name__)


@dataclass(eq=False, kw_only=True)
class ImageCase(Case):
    """All of its pixels count. One that is not square is padded, outside the mask."""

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
        return image_hash(self.truth() if (image := self.baseline()) is None else image)


def truth_cases(source: SourceFile, stacks: Sequence[Stack], water: float) -> list[ImageCase]:
    if skipped := [stack.name for stack in stacks if stack.is_no_slice]:
        log.info(f"skipped {some(skipped, 3)} (no axial CT slices)")
    if broken := [stack.fault for stack in stacks if stack.fault and not stack.is_no_slice]:
        raise CtkitError(broken[0])
    stacks = [stack for stack in stacks if not stack.fault]
    # Without this, each slice of a folder of patients would count as a patient.
    folders = {
        stack: inner_stem(source, stack).rpartition("/")[0].partition("/")[0] for stack in stacks
    }
    by_folder = all(folders.values()) and len(set(folders.values())) > 1
    masks = {shape: _mask(shape) for shape in {stack.shape[1:] for stack in stacks}}
    cases = [
        ImageCase(
            id=case_id,
            group=group or (folders[stack] if by_folder else case_id),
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
        for stack in stacks
        for at, (case_id, group) in enumerate(_labels(source, stack))
    ]
    if by_folder and not any(stack.slices or stack.metadata.group_id for stack in stacks):
        log.info(f"each folder in {source.name} counts as one patient.")
    if repeated := [case for case, count in Counter(c.id for c in cases).items() if count > 1]:
        raise CtkitError(
            f"{source.name} holds {some(repeated, 3)} more than once. Keep one of each."
        )
    if all(case.position for case in cases):  # for entries that are joined by order
        series = {key: at for at, key in enumerate(dict.fromkeys(case.group for case in cases))}
        cases.sort(key=lambda c: (series[c.group], c.position and c.position.along))
    return cases


def _labels(source: SourceFile, stack: Stack) -> Iterator[tuple[str, str]]:
    """Each image's id, and its patient if the file tells."""
    stem, groups = inner_stem(source, stack), stack.metadata.group_id
    for at in range(stack.shape[0]):
        if stack.slices:
            yield stack.slices[at].case_id, stack.slices[at].group
        else:
            own = (
                stack.ids[at] if stack.ids else f"{stem}-{at:04d}" if stack.has_case_axis else stem
            )
            yield own, groups[at] if groups else stem * (stack.is_volume and stack.shape[0] > 1)


def _mask(shape: tuple[int, int]) -> NDArray:
    mask = np.zeros((max(shape),) * 2, bool)
    top, left = ((len(mask) - length) // 2 for length in shape)
    mask[top : top + shape[0], left : left + shape[1]] = True
    return mask


def attach_baseline(
    source: SourceFile, stacks: Sequence[Stack], cases: Sequence[ImageCase]
) -> None:
    places, how = match_cases(source, stacks, cases, "scans")
    if lacking := [case.label for case in cases if case.id not in places]:
        raise CtkitError(
            f"the baseline {source.name} has no image for {some(lacking, 3)}. Give one for each "
            "case of the truth, or leave --baseline out."
        )
    log.info(f"the baseline {source.name} is joined to the truth {how}.")
    for case in cases:
        case.baseline_place = places[case.id]
