"""Joining slices by where they lie: DICOM series and volumes, in any mixture."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from ctkit.caveats import Check, refuse
from ctkit.errors import CtkitError
from ctkit.evaluate.scoring.case import Case
from ctkit.evaluate.scoring.places import Place, Places, file_name, places_in, series_name
from ctkit.importers.name_pairs import paired_names
from ctkit.importers.stack import Stack

_SAME_PLACE_MM = 0.05


def by_position(subject: str, stacks: Sequence[Stack], cases: Sequence[Case]) -> Places:
    """Each case's slice. There are none if positions are lacking, or do not tell volumes apart."""
    true = {case: Place(case.stack, case.at) for case in cases if case.stack and case.plane}
    own = [place for place in places_in(stacks) if place.plane]
    if len(true) < len(cases) or not (_says_where(own) and _says_where([*true.values()])):
        return {}
    is_dicom = all(place.stack.is_dicom for place in (*own, *true.values()))
    nearby = _nearby(own, true)
    try:
        found = _Contenders(nearby, true).best_pairs()
    except CtkitError:
        if is_dicom:
            raise
        return {}
    if not found and not any(lies_at_the_origin(each.stack) for each in (*own, *true.values())):
        refuse(
            Check.PAIRING,
            subject,
            "none of its slices has the patient and position of one in the truth. Keep PatientID "
            "and ImagePositionPatient, or a volume's origin and spacing, as they are in the truth.",
        )
    _check_patients(subject, found, true)
    return found


def lies_at_the_origin(stack: Stack) -> bool:
    """A library that is told no position puts a volume there, so its header may mean nothing."""
    if not stack.planes or (stack.is_dicom and stack.shape[0] == 1):
        return False
    (first, *_), (_, rows, columns) = stack.planes, stack.shape
    # The reader may have flipped the first voxel into another corner.
    corners = [
        np.add(first.corner, np.dot([row, column], [first.down, first.across]))
        for row in (0, rows - 1)
        for column in (0, columns - 1)
    ]
    return bool(np.abs(corners).max(axis=1).min() < 1e-3)


def _says_where(places: Sequence[Place]) -> bool:
    """Whether any slice has a height. A library that is told no position writes 0 for all."""
    return any(_height(place) for place in places)


def _height(place: Place) -> float:
    return place.plane.position_mm if place.plane else math.nan


def _patient(place: Place) -> str:
    own = place.stack.slices[place.at] if place.stack.slices else None
    return own.group if own and own.has_patient_id else ""


def _nearby(own: Sequence[Place], true: Places) -> dict[Place, list[Case]]:
    """For each slice, the cases at its height that may be of its patient."""
    heights = {case: _height(place) for case, place in true.items()}
    near: dict[int, list[Case]] = defaultdict(list)
    for case, height in heights.items():
        for step in (-1, 0, 1):
            near[round(height / _SAME_PLACE_MM) + step].append(case)
    patients, found = set(map(_patient, true.values())), {}
    for place, height in _heights(own, true, heights).items():
        there = near.get(round(height / _SAME_PLACE_MM), [])
        if (patient := _patient(place)) and patient in patients:
            there = [case for case in there if _patient(true[case]) == patient]
        elif patient and len(patients) > 1:
            there = [case for case in there if not _patient(true[case])]
        if there:
            found[place] = there
    return found


def _heights(own: Sequence[Place], true: Places, known: dict[Case, float]) -> dict[Place, float]:
    """A volume that was made from an uneven series keeps only its ends and its count."""
    heights, series = {place: _height(place) for place in own}, defaultdict(list)
    for case, place in true.items():
        series[series_name(place.stack), case.group].append(known[case])
    for stack in {place.stack for place in own if place.stack.is_volume}:
        slices = sorted(places_in([stack]), key=heights.__getitem__)
        ends = heights[slices[0]], heights[slices[-1]]
        for each in series.values():
            if (
                len(each) == len(slices)
                and math.dist(ends, (min(each), max(each))) < _SAME_PLACE_MM
            ):
                heights.update(zip(slices, sorted(each), strict=True))
                break
    return heights


class _Contenders:
    """Anonymous patients may have slices at one height. Their grids and names tell them apart."""

    def __init__(self, nearby: dict[Place, list[Case]], true: Places) -> None:
        self._nearby, self._true = nearby, true
        stacks = {place.stack for place in (*nearby, *true.values())}
        self._series = {stack: series_name(stack) for stack in stacks}
        self._files = {stack: file_name(stack) for stack in stacks}

    def best_pairs(self) -> Places:
        found: Places = {}
        for place, there in self._nearby.items():
            case = there[0]
            if len(there) > 1:
                case, second, *_ = sorted(there, key=lambda c: self._weight(place, c), reverse=True)
                if self._weight(place, case) == self._weight(place, second):
                    raise self._ambiguous(place, case)
            if rival := found.get(case):
                found[case] = self._of_two(place, rival, case)
            else:
                found[case] = place
        return found

    def _of_two(self, place: Place, rival: Place, case: Case) -> Place:
        """Which of two slices is the case's. The other may be of a patient that the truth lacks."""
        weights = {each: self._weight(each, case) for each in (place, rival)}
        is_one_series = self._series[place.stack] == self._series[rival.stack]
        is_one_patient = _patient(place) or len({each.group for each in self._true}) == 1
        if is_one_series or is_one_patient or weights[place] == weights[rival]:
            raise self._ambiguous(place, case)
        return max(weights, key=weights.__getitem__)

    def _weight(self, place: Place, case: Case) -> tuple[int, ...]:
        true = self._true[case]
        assert place.plane and true.plane
        series = self._series[place.stack], self._series[true.stack]
        return (
            math.dist(place.plane.corner, true.plane.corner) < _SAME_PLACE_MM,
            series in self._series_by_name,
            (self._files[place.stack], self._files[true.stack]) in self._files_by_name,
            self._slices_shared[series],
        )

    @cached_property
    def _series_by_name(self) -> set[tuple[Path, Path]]:
        return self._namesakes(self._series)

    @cached_property
    def _files_by_name(self) -> set[tuple[Path, Path]]:
        return self._namesakes(self._files)

    def _namesakes(self, names: dict[Stack, Path]) -> set[tuple[Path, Path]]:
        own, true = (
            list(dict.fromkeys(names[place.stack] for place in side))
            for side in (self._nearby, self._true.values())
        )
        return {(own[a], true[b]) for a, b in paired_names(own, true).items()}

    @cached_property
    def _slices_shared(self) -> Counter[tuple[Path, Path]]:
        return Counter(
            (self._series[place.stack], self._series[self._true[case].stack])
            for place, there in self._nearby.items()
            for case in there
        )

    def _ambiguous(self, place: Place, case: Case) -> CtkitError:
        return CtkitError(
            f"{place.stack.name} lies at {_height(place):g} mm, and so do others beside it or "
            f"several of {case.origin}. Keep one series for each patient on both sides, with the "
            "same PatientID or in folders of the same names."
        )


def _check_patients(subject: str, found: Places, true: Places) -> None:
    pairs = ((_patient(place), _patient(true[case])) for case, place in found.items())
    if any(own and theirs and own != theirs for own, theirs in pairs):
        refuse(
            Check.PAIRING,
            subject,
            "it has another PatientID than the truth. Give images of the same patient, with the "
            "same PatientID.",
        )
