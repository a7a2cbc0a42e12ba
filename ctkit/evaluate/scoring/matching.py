"""Which image of an entry belongs to which case: by position, by id or by order."""

import logging
import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ctkit.binning import spread_over
from ctkit.errors import CtkitError, some
from ctkit.evaluate.scoring.cases import Case, scanned
from ctkit.evaluate.scoring.entry_files import inner_stem, stem_of
from ctkit.evaluate.scoring.positions import by_position
from ctkit.evaluate.scoring.thumbnails import best_orientation, correlations, pattern_of
from ctkit.files.blind import blind_ids
from ctkit.files.reconstructions import CaseRecord
from ctkit.importers.source import SourceFile
from ctkit.importers.stack import Stack, dicom_order
from ctkit.orientations import ORIENTATIONS
from ctkit.units import to_per_mm

log = logging.getLogger(__name__)

ORDERS = ("auto", "scans", "blind")
_SAMPLES = 4
_ROUNDING = 1e-6
_SHORTEST_ID_IN_A_NAME = 4


class Place(NamedTuple):
    """Where the image of one case lies. The scores record it, by the file's hash."""

    stack: Stack
    at: int

    @property
    def record(self) -> CaseRecord:
        return self.stack.records[self.at] if self.stack.records else CaseRecord()

    def misfit(self, case: Case) -> str:
        """Why the image cannot be that of the case, found without reading it."""
        if self.stack.fault or self.stack.shape[1:] == case.shape:
            return self.stack.fault
        return (
            f"{self.stack.name} has images of {self.stack.shape[1:]} pixels, and "
            f"{case.origin} of {case.shape}. Reconstruct on the same grid."
        )

    def image(self, case: Case) -> NDArray:
        """In 1/mm, as float32. It may hold NaN."""
        if misfit := self.misfit(case):
            raise CtkitError(misfit)
        values = self.stack.read(self.at)
        with np.errstate(all="ignore"):
            values = to_per_mm(values, self.stack.units or "1/mm", case.water)
            return case.on_the_mask(values.astype(np.float32, copy=False))


def match_cases(
    source: SourceFile, stacks: Sequence[Stack], cases: Sequence[Case], order: str
) -> tuple[dict[str, Place], str]:
    """The place of each case that the stacks of `source` hold, by id; and how they were found."""
    found = by_position(source.name, stacks, cases)
    places, how = {case: Place(*place) for case, place in found.items()}, "by position"
    if not places:
        places, how = _by_id(source, stacks, {case.id: case for case in cases}), "by id"
    if not places:
        places, how = _by_id(source, stacks, dict(_blind_cases(cases))), "by blind id"
    if not places:
        places, how = _by_order(source, stacks, cases, order)
    elif left := _left_out(stacks, places):
        where = "the scans" if scanned(cases[:1]) else "the truth"
        log.warning(f"{source.name}: not in {where}, and so left out: {left}.")
    held = [case for case in cases if case.id in places]
    _tell_of_headers(source.name, stacks, held)
    _warn_of_other_pixels(source.name, places, held)
    _check_fit(source.name, places, held)
    return places, how


def _blind_cases(cases: Sequence[Case]) -> list[tuple[str, Case]]:
    """Each case with its blind id, as in the blind copies of the files of scans, one by one."""
    found: list[tuple[str, Case]] = []
    for _, run in groupby(scanned(cases), lambda case: case.scans):
        own = list(run)
        ids = blind_ids([case.id for case in own], [case.measurement_hash for case in own])
        found += [(label, own[index]) for label, index in ids.items()]
    return found


def _by_id(source: SourceFile, stacks: Sequence[Stack], cases: dict[str, Case]) -> dict[str, Place]:
    """An id in the file or as its whole name counts over one that is part of a name."""
    exact, partial, ids = defaultdict(list), defaultdict(list), set(cases)
    for stack in stacks:
        if stack.ids:
            for at, label in enumerate(stack.ids):
                exact[label].append(Place(stack, at))
        elif stack.shape[0] == 1 and stack.source is not source:
            inner = stack.source.path.relative_to(source.path).as_posix()
            if named := [x for x in (inner_stem(source, stack), stem_of(stack.name)) if x in ids]:
                exact[named[0]].append(Place(stack, 0))
            elif label := _id_in_name(inner, ids):
                partial[label].append(Place(stack, 0))
    claims = {label: places for label, places in (partial | exact).items() if label in ids}
    for label, (first, *others) in claims.items():
        if others:
            raise CtkitError(
                f"{first.stack.name} and {others[0].stack.name} both hold {label}. A folder is one "
                "entry: keep one image for each case in it."
            )
    return {cases[label].id: place for label, (place,) in claims.items()}


def _id_in_name(name: str, ids: set[str]) -> str:
    """The longest id that stands in a path as whole words, as in `recon_ID.npy` or `ID/x.npy`."""
    words = list(re.finditer(r"[^\W_]+", name))
    runs = (name[a.start() : b.end()] for at, a in enumerate(words) for b in words[at:])
    # A number or a short word in a name may mean anything.
    found = [r for r in runs if r in ids and len(r) >= _SHORTEST_ID_IN_A_NAME and not r.isdigit()]
    return max(found, key=len, default="")


def _left_out(stacks: Sequence[Stack], places: dict[str, Place]) -> str:
    if len(stacks) == 1 and (ids := stacks[0].ids):
        used = {place.at for place in places.values()}
        return some([label for at, label in enumerate(ids) if at not in used])
    left = sum(stack.shape[0] for stack in stacks) - len(places)
    return f"{left} of its images" if left else ""


def _by_order(
    source: SourceFile, stacks: Sequence[Stack], cases: Sequence[Case], order: str
) -> tuple[dict[str, Place], str]:
    stated = [label for stack in stacks for label in stack.ids or ()]
    if stated and cases[0].has_own_id:
        raise CtkitError(
            f"{source.name} holds none of the cases of {cases[0].origin}: its ids are "
            f"{some(stated, 2)}, not {some([case.id for case in cases], 2)}. Give the cases that "
            "it was made from, or give a stack without ids, which is joined by order."
        )
    if (count := len(images := _in_order(source, stacks))) != len(cases):
        raise CtkitError(
            f"{source.name} holds {count} image{'s' * (count > 1)}, and {cases[0].origin} "
            f"{len(cases)} cases. Without ids, give one image for each case, in order, with NaN "
            "for a gap. Or give a folder with one file a case, named by its id."
        )
    blind = cases if order == "scans" else [case for _, case in _blind_cases(cases)] or cases
    is_blind = order == "blind" or _looks_blind(cases, blind, images)
    how = "by order of the blind file" if is_blind else "by order"
    ids = [case.id for case in (blind if is_blind else cases)]
    return dict(zip(ids, images, strict=True)), how


def _in_order(source: SourceFile, stacks: Sequence[Stack]) -> list[Place]:
    """Files go by their names, but the slices in a folder of DICOM go by their positions."""
    if not source.path.is_dir() or not all(each.is_dicom for each in stacks if not each.fault):
        return [Place(stack, at) for stack in stacks for at in range(stack.shape[0])]
    by_file, used, places = {stack.source: stack for stack in stacks}, Counter[SourceFile](), []
    for file in dicom_order(list(by_file), source.name):
        places.append(Place(by_file[file], used[file]))
        used[file] += 1
    return places


def _looks_blind(cases: Sequence[Case], blind: Sequence[Case], images: Sequence[Place]) -> bool:
    """Whether, where the two orders differ, each image is most like its blind order's truth."""
    places = [at for at, case in enumerate(cases) if case is not blind[at] and case.has_truth]
    places = [at for at in places if cases[at].mask is cases[places[0]].mask]
    patterns, sample = [], []
    for at in spread_over(places, _SAMPLES):
        try:
            pattern = pattern_of(images[at].image(cases[at]), cases[at].mask)
        except CtkitError:
            continue  # it is named when the entry is scored
        if pattern.any():
            patterns.append(pattern)
            sample.append(at)
    if not sample:
        return False
    own = np.array(patterns)
    rivals = [order[at] for order in (blind, cases) for at in sample]
    true = np.array([pattern_of(case.truth(), case.mask) for case in rivals])
    if _hits(own, true)[1] == _SAMPLES:  # the usual case, which needs no search for a flip
        return False
    blind_hits, own_hits = _hits(ORIENTATIONS[best_orientation(own, true)](own), true)
    return blind_hits > own_hits and 4 * blind_hits >= 3 * len(sample)


def _hits(own: NDArray, true: NDArray) -> tuple[int, int]:
    """How many images are most like their truth in the first half of `true`, and in the second."""
    likeness = correlations(own, true)
    is_best = likeness >= likeness.max(axis=1, keepdims=True) - _ROUNDING
    return is_best.trace(), is_best[:, len(own) :].trace()


def _tell_of_headers(name: str, stacks: Sequence[Stack], cases: Sequence[Case]) -> None:
    if doubtful := next((stack for stack in stacks if stack.doubt), None):
        log.warning(f"{doubtful.name}: {doubtful.doubt}")
    for units in sorted({stack.units or "1/mm" for stack in stacks} - {"1/mm"}):
        water = f", with water at {cases[0].water:g} /mm" if units == "hu" and cases else ""
        if scanned(cases[:1]):
            log.info(f"{name} has the units {units}, and is converted to 1/mm{water}.")


def _warn_of_other_pixels(name: str, places: dict[str, Place], cases: Sequence[Case]) -> None:
    for case in cases:
        own, true = (place := places[case.id]).stack.pixel_mm, case.pixel_mm
        # The hash of the measurements vouches for the pixel size.
        if (
            own
            and true
            and not place.record.measurement_hash
            and not math.isclose(own, true, rel_tol=1e-3)
        ):
            log.warning(
                f"{name} has pixels of {own:.5g} mm, and {case.origin} of {true:.5g} mm. Nothing "
                "is resampled: images are compared pixel by pixel."
            )
            return


def _check_fit(name: str, places: dict[str, Place], cases: Sequence[Case]) -> None:
    if all(misfits := [places[case.id].misfit(case) for case in cases]):
        raise CtkitError(misfits[0])
    stated = [
        (case, known)
        for case in scanned(cases)
        if (known := places[case.id].record.measurement_hash)
    ]
    if other := [case for case, known in stated if known != case.measurement_hash]:
        raise CtkitError(
            f"{name} was made from other measurements than those in {other[0].scans.name}: "
            f"{some([case.id for case in other], 3)}. Give --scans the very file that the solver "
            "got, or reconstruct again."
        )
