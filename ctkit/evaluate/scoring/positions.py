"""Joining two DICOM series by where their slices lie."""

import logging
import math
from collections import defaultdict
from collections.abc import Sequence

from ctkit.errors import CtkitError
from ctkit.evaluate.scoring.cases import Case
from ctkit.importers.stack import SlicePosition, Stack

log = logging.getLogger(__name__)

_SAME_PLACE_MM = 0.05


def by_position(
    name: str, stacks: Sequence[Stack], cases: Sequence[Case]
) -> dict[str, tuple[Stack, int]]:
    """The stack and index for each case's id. It is empty if either side has no positions."""
    slices = [(own, stack, at) for stack in stacks for at, own in enumerate(stack.slices)]
    true = [case.position for case in cases if case.position]
    if len(true) < len(cases) or not all(map(_says_where, (true, [own for own, *_ in slices]))):
        return {}
    near: dict[int, list[Case]] = defaultdict(list)
    for case, position in zip(cases, true, strict=True):
        for step in (-1, 0, 1):
            near[round(position.position_mm / _SAME_PLACE_MM) + step].append(case)
    patients, found = {position.group for position in true}, dict[str, tuple[Stack, int]]()
    for own, stack, at in slices:
        there = near.get(round(own.position_mm / _SAME_PLACE_MM), [])
        if own.group in patients:
            there = [case for case in there if case.position and case.position.group == own.group]
        elif own.has_patient_id and len(patients) > 1:
            continue  # a patient that the truth lacks
        if there[1:] or (there and there[0].id in found):
            raise CtkitError(
                f"{stack.name} lies at {own.position_mm:g} mm, and so do other slices of {name} or "
                f"several of {there[0].origin}. Keep one series for each patient on both sides, "
                "with the same PatientID."
            )
        if there:
            found[there[0].id] = stack, at
    if not found:
        raise CtkitError(
            f"no slice of {name} has the patient and position of one in {cases[0].origin}. Keep "
            "PatientID and ImagePositionPatient as they are in the truth."
        )
    strangers = [stack.slices[at] for stack, at in found.values()]
    if any(own.has_patient_id and own.group not in patients for own in strangers):
        log.warning(
            f"{name} has another PatientID than the truth, and is joined by position alone."
        )
    return found


def _says_where(slices: Sequence[SlicePosition]) -> bool:
    """A library that is told no position writes 0 for all."""
    places = {each.position_mm for each in slices}
    return bool(places) and all(map(math.isfinite, places)) and places != {0}
