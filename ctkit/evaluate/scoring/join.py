"""Which image of an entry belongs to which case: by position, by id, by name or by order."""

import logging
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from ctkit.caveats import Check, warn
from ctkit.errors import CtkitError, some
from ctkit.evaluate.notes import counted
from ctkit.evaluate.scoring.best_join import Join, likeliest
from ctkit.evaluate.scoring.case import Case
from ctkit.evaluate.scoring.corrected import hint_on_order, is_of_other_measurements, version_of
from ctkit.evaluate.scoring.image_files import stem_of
from ctkit.evaluate.scoring.join_by_order import blind_cases, by_order
from ctkit.evaluate.scoring.join_by_position import by_position, lies_at_the_origin
from ctkit.evaluate.scoring.places import Place, Places, file_name, places_in
from ctkit.evaluate.scoring.scan_cases import are_scans, scanned
from ctkit.evaluate.scoring.truth_grid import check_pixel_size, moved_as_stated, on_the_truths_grid
from ctkit.files.hdf5 import storable
from ctkit.files.pseudonyms import public_id
from ctkit.importers.name_pairs import paired_names
from ctkit.importers.source import SourceFile
from ctkit.importers.stack import Stack

log = logging.getLogger(__name__)

BY_BLIND_ID = "by blind id"
_BY_POSITION = "by position"
_SHORTEST_ID_IN_A_NAME = 4


def join_cases(
    source: SourceFile,
    stacks: Sequence[Stack],
    cases: Sequence[Case],
    order: str,
    is_baseline: bool = False,
) -> tuple[dict[str, Place], str]:
    """The place of each case that the stacks of `source` hold, by id; and how they were found."""
    subject = f"the baseline {source.name}" if is_baseline else source.name
    lying = by_position(subject, stacks, cases)
    if lying and not any(map(lies_at_the_origin, stacks)):
        how, places = _BY_POSITION, on_the_truths_grid(subject, lying, is_baseline)
    else:
        moved, fault, _ = moved_as_stated(lying, is_baseline)
        stated = [Join(_BY_POSITION, moved)] if moved and not fault else []
        how, places = _without_positions(subject, source, stacks, cases, order, stated)
        check_pixel_size(subject, places)
    _check_fit(source.name, places)
    left = sum(stack.shape[0] for stack in stacks if not stack.is_no_slice) - len(places)
    if left > 0:
        where = "the scans" if are_scans(cases) else "the truth"
        warn(
            Check.INCOMPLETE, subject, f"{left} of its images are not in {where}, and are left out."
        )
    _tell_of_headers(subject, stacks, cases)
    return {case.id: place for case, place in places.items()}, how


def _without_positions(
    subject: str,
    source: SourceFile,
    stacks: Sequence[Stack],
    cases: Sequence[Case],
    order: str,
    perhaps_by_position: list[Join],
) -> Join:
    """Join by id if there are ids. Else try names and orders, and take what the images fit best."""
    labels = [label for stack in stacks for label in stack.ids or ()]
    named = {} if labels and cases[0].has_own_id else _by_name(source, stacks, cases)
    if labels or cases[0].has_own_id or not named:
        if places := _by_id(source, stacks, {case.id: case for case in cases}):
            return Join("by id", places)
        if places := _by_id(source, stacks, dict(blind_cases(cases))):
            return Join(BY_BLIND_ID, places)
    if labels and cases[0].has_own_id:
        raise CtkitError(
            f"{source.name} holds none of the cases of {cases[0].origin}: its ids are "
            f"{some(labels, 2)}, not {some([case.id for case in cases], 2)}. Give the cases that "
            "it was made from, or give a stack without ids, which is joined by order."
        )
    count, ordered = len(places_in(stacks)), by_order(source, stacks, cases, order)
    stated = [*perhaps_by_position, *([Join("by name", named)] if named else [])]
    # An id's number, or a name that only some share, may be a count from another start.
    whole = [join for join in stated if len(join.places) == min(count, len(cases))]
    sure = [] if are_scans(cases) else whole
    if not ordered and (are_scans(cases) or not stated):
        raise CtkitError(
            f"{source.name} holds {counted(count, 'image')}, and {cases[0].origin} "
            f"{len(cases)} cases. Without ids, give one image for each case, in order, with NaN "
            "for a gap. Or give a folder with one file a case, named ID.npy or the like."
        )
    joins = sure + ordered + [join for join in stated if join not in sure]
    best, a_little_better = likeliest(joins[0], joins[1:])
    if a_little_better and best not in sure:
        warn(
            Check.PAIRING,
            subject,
            f"it is joined {best.how}, but its images fit a little better "
            f"{a_little_better[0].how}. Name each file after its case, or confirm the usual order "
            "with --order scans.",
        )
    return best


def _by_name(source: SourceFile, stacks: Sequence[Stack], cases: Sequence[Case]) -> Places:
    """An image is called by its label or its file, and a case by its id or its file."""
    own: dict[Place, Path] = {}
    for place in places_in(stacks):
        if place.stack.ids:
            own[place] = Path(place.stack.ids[place.at])
        elif place.stack.shape[0] == 1 and place.stack.source is not source:
            own[place] = file_name(place.stack)
    true: dict[Case, Path] = {}
    for case in cases:
        if case.stack and case.stack.shape[0] == 1:
            true[case] = file_name(case.stack)
        elif case.has_own_id:
            true[case] = Path(case.id)
    images, named = list(own), list(true)
    pairs = paired_names(list(own.values()), list(true.values()))
    by_stem = {path.name: case for case, path in true.items()}
    if not pairs and len(by_stem) == len(true):  # the rest of each name may be anything
        return _by_id(source, stacks, by_stem)
    return {named[b]: images[a] for a, b in pairs.items()}


def _by_id(source: SourceFile, stacks: Sequence[Stack], cases: dict[str, Case]) -> Places:
    """An id in the file or as its whole name counts over one that is part of a name."""
    exact, partial, ids = defaultdict(list), defaultdict(list), set(cases)
    for stack in stacks:
        if stack.ids:
            for at, label in enumerate(stack.ids):
                exact[public_id(label)].append(Place(stack, at))
        elif stack.shape[0] == 1 and stack.source is not source:
            inner = stack.source.path.relative_to(source.path)
            stem = stem_of(stack.source.path)
            names = storable((inner.parent / stem).as_posix()), stem_of(stack.name)
            if named := [name for name in names if name in ids]:
                exact[named[0]].append(Place(stack, 0))
            elif label := _id_in_name(public_id(inner.as_posix()), ids):
                partial[label].append(Place(stack, 0))
    claims = {label: places for label, places in (partial | exact).items() if label in ids}
    for label, (first, *others) in claims.items():
        if others:
            raise CtkitError(
                f"{first.stack.name} and {others[0].stack.name} both hold {label}. A folder is one "
                "entry: keep one image for each case in it."
            )
    return {cases[label]: place for label, (place,) in claims.items()}


def _id_in_name(name: str, ids: set[str]) -> str:
    """The longest id that stands in a path as whole words, as in `recon_ID.npy` or `ID/x.npy`."""
    words = list(re.finditer(r"[^\W_]+", name))
    runs = (name[a.start() : b.end()] for at, a in enumerate(words) for b in words[at:])
    # A number or a short word in a name may mean anything.
    found = [r for r in runs if r in ids and len(r) >= _SHORTEST_ID_IN_A_NAME and not r.isdigit()]
    return max(found, key=len, default="")


def _tell_of_headers(subject: str, stacks: Sequence[Stack], cases: Sequence[Case]) -> None:
    if warnings := [stack.orientation_warning for stack in stacks if stack.orientation_warning]:
        log.info(f"{subject}: {warnings[0]}")  # the diagnosis tells if that reading is wrong
    for units in sorted({stack.units or "1/mm" for stack in stacks} - {"1/mm"}):
        water = f", with water at {cases[0].water:g} /mm" if units == "hu" else ""
        log.info(f"{subject} has the units {units}, and is converted to 1/mm{water}.")


def _check_fit(name: str, places: Places) -> None:
    if all(misfits := [place.misfit(case) for case, place in places.items()]):
        raise CtkitError(misfits[0])
    other = [
        case
        for case in scanned(list(places))
        if is_of_other_measurements(places[case], case) and not version_of(places[case], case)
    ]
    if other:
        raise CtkitError(
            f"{name} was made from other measurements than those in {other[0].scans.name}: "
            f"{some([case.id for case in other], 3)}. Give --scans the very file that the solver "
            f"got, or reconstruct again.{hint_on_order(places[other[0]], other[0])}"
        )
