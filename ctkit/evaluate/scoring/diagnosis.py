"""The likely convention error of an entry, and its score without it. Nothing is mended.

A flip, shift or shuffle is reported only if scoring again without it lowers the RMSE by 2 % (10 %
for one or two cases), and helps in three quarters of the cases that it touches. For half a pixel,
hr_if_fixed is an estimate, since the blur of an interpolation cannot be undone.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ctkit.binning import spread_over
from ctkit.caveats import Check, refuse, warn
from ctkit.evaluate.metric import headroom, pixels, rmse
from ctkit.evaluate.scoring.case import Case, ImageOf
from ctkit.evaluate.scoring.entry import Entry
from ctkit.evaluate.scoring.entry_images import EntryImages
from ctkit.evaluate.scoring.image_cases import ImageCase
from ctkit.evaluate.scoring.other_field import other_field
from ctkit.evaluate.scoring.reference import Reference
from ctkit.evaluate.scoring.repairs import (
    Repair,
    guess_order,
    guess_orientation,
    guess_shift,
    guess_units,
    has_the_truths_contrast,
    lies_below_zero,
    misfit,
)
from ctkit.evaluate.scoring.scan_cases import are_scans
from ctkit.evaluate.scoring.thumbnails import Thumbnail, pattern_of, thumbnail
from ctkit.evaluate.scoring.value_scale import NEGATIVE
from ctkit.files.runs import Run
from ctkit.files.spool import Spool
from ctkit.files.streams import display_name
from ctkit.orientations import ORIENTATIONS

_SAMPLES = 3
_MOST_MISFIT = 0.2  # of thumbnails: beyond it, an entry does not show these objects at all
_MOST_ERROR_LEFT = 0.98
_MOST_ERROR_LEFT_IN_FEW = 0.9  # in one or two cases, a small gain may be chance
_LEAST_SHARE_BETTER = 0.75

Errors = dict[Case, float]


class Diagnosis(NamedTuple):
    words: str = ""
    hr_if_fixed: float | None = None


def diagnose(images: EntryImages, reference: Reference) -> Diagnosis:
    """Warn of the entry's likely error, and refuse images that the metric would cut off."""
    name = images.entry.name
    repair, errors = _tested_guess(images, reference)
    if repair.is_negative and repair.is_rescaled:
        _refuse_negative(name, repair)
    elif repair.is_negative:
        warn(Check.VALUES, name, "much of its matter is negative, which the metric counts as air.")
    if not (words := repair.words()):
        return Diagnosis()
    _refuse_wrong_guesses(images.entry, repair, reference.cases)
    if reference.blind:
        warn(_check_of(repair), name, f"beside the FBP, its images are likely {words}.")
        return Diagnosis(words)
    hr_if_fixed, gain = None, ""
    if reference.has_baseline:
        if _shared_with_baseline(images.sound, reference, repair):
            words += (
                f" (as the {reference.baseline_name} is, so check the truth and the geometry of "
                "the scans)"
            )
        hr_if_fixed = _board_headroom(errors, reference)
        gain = f" With that undone, its hr would be {hr_if_fixed:.4f}."
    warn(_check_of(repair), name, f"its images are likely {words}.{gain} It is scored as it is.")
    return Diagnosis(words, hr_if_fixed)


def _refuse_wrong_guesses(entry: Entry, repair: Repair, cases: Sequence[Case]) -> None:
    """Refuse if the error lies in an order or an orientation that ctkit itself had to assume."""
    stacks = {place.stack for place in entry.places.values()}
    # The manual asks that one stack be in the order of the scans, so that is no assumption.
    is_in_order = len(stacks) == 1 and are_scans(cases)
    if repair.order and entry.joined.startswith("by order") and not is_in_order:
        refuse(
            Check.PAIRING,
            entry.name,
            f"it could be joined only by order, and {len(repair.order)} of its images then show "
            "other cases. Name each file after its case, or keep the truth's headers.",
        )
    if repair.orientation and any(stack.orientation_warning for stack in stacks):
        refuse(
            Check.ORIENTATION,
            entry.name,
            f"its header states no orientation, and as it was read, its images are likely "
            f"{repair.orientation}. Save it with the truth's affine, or as .npy.",
        )


def _check_of(repair: Repair) -> Check:
    if repair.order:
        return Check.PAIRING
    return Check.ORIENTATION if repair.orientation or any(repair.shift) else Check.VALUES


def _refuse_negative(subject: str, repair: Repair) -> None:
    if repair.units:
        cause = (
            f"its images are {Repair(units=repair.units).words()}, and the metric counts every "
            "negative value as air. Give --units hu, or convert them."
        )
    else:
        cause = f"much of its matter is negative, and {NEGATIVE}"
    refuse(Check.VALUES, subject, cause)


def check_baseline(reference: Reference) -> None:
    """A baseline that does not match the truth would raise the headroom of every entry."""
    cases = [case for case in reference.cases if isinstance(case, ImageCase)]
    if not (places := {case.id: case.baseline_place for case in cases if case.baseline_place}):
        return
    with Spool() as spool:
        images = EntryImages(Entry("baseline", "", Run(), places, ""), cases, spool)
        repair, _ = _tested_guess(images, reference)
        fault = replace(repair, units="").words() or other_field(images, reference)
    subject = f"the baseline {display_name(places[cases[0].id].stack.source.argument)}"
    if repair.is_negative:
        _refuse_negative(subject, repair)
    if fault or (repair.units and not reference.calibrate):
        refuse(
            Check.BASELINE,
            subject,
            f"against the truth, the baseline is likely {fault or repair.words()}. Every headroom "
            "would be too high, so mend one of the two.",
        )
    elif repair.units:
        cause = f"the baseline is likely {repair.words()}. Calibration forgives that."
        warn(Check.VALUES, subject, cause)


def _tested_guess(images: EntryImages, reference: Reference) -> tuple[Repair, Errors]:
    """The parts of the guessed repair that help, by scoring again with and without each."""
    if reference.blind:  # the baselines stand in for the truth
        reference.complete()
    repair = _guess(images, reference)
    if repair == Repair():
        return repair, {}
    reference.complete()  # every shard gives the diagnosis of the whole
    errors = _errors(images, reference, repair)
    for part in ("shift", "orientation", "order"):
        without = replace(repair, **{part: getattr(Repair(), part)})
        if without != repair:
            others = _errors(images, reference, without)
            if not _helps(others, errors, list(repair.order if part == "order" else errors)):
                repair, errors = without, others
    return repair, errors


def _guess(images: EntryImages, reference: Reference) -> Repair:
    cases, own = images.sound, images.thumbnails
    if not cases:
        return Repair()
    repair = _order_and_placement(images, reference, own)
    if any(repair.shift):  # a shift can hide that similar cases are out of order
        placed = {case.id: thumbnail(repair.undo(images.image(case)), case.mask) for case in cases}
        repair = _order_and_placement(images, reference, placed)
    mine = [own[repair.order.get(case, case).id] for case in cases]
    theirs = [reference.thumbnails[case.id] for case in cases]
    left = misfit([a.pattern for a in mine], [b.pattern for b in theirs], repair.orientation)
    if left > _MOST_MISFIT:
        return Repair()
    # A solver's own images are in 1/mm, however poor they are.
    is_outside = not images.entry.run.method
    if is_outside and lies_below_zero(mine, theirs):
        is_rescaled = not has_the_truths_contrast(mine, theirs)
        repair = replace(repair, is_negative=True, is_rescaled=is_rescaled)
    return replace(repair, units=guess_units(mine, theirs))


def _order_and_placement(
    images: EntryImages, reference: Reference, own: dict[str, Thumbnail]
) -> Repair:
    cases, order = images.sound, dict[Case, Case]()
    one_of_each_mask = {id(case.mask): case for case in cases}
    grids = {key: _grid(case) for key, case in one_of_each_mask.items()}
    for grid in dict.fromkeys(grids.values()):
        alike = [case for case in cases if grids[id(case.mask)] == grid]
        sides = ([side[case.id].pattern for case in alike] for side in (own, reference.thumbnails))
        order |= guess_order(alike, *map(np.array, sides))
    small = {case: images.thumbnails[order.get(case, case).id] for case in cases}
    placed = _placement(small, reference, lambda case: images.image(order.get(case, case)))
    return replace(placed, order=order)


def _grid(case: Case) -> tuple[int, int]:
    """Only cases with one mask can stand in for each other."""
    return len(case.mask), int(np.count_nonzero(case.mask))


def _placement(
    thumbnails: dict[Case, Thumbnail], reference: Reference, image_of: ImageOf
) -> Repair:
    """Orientation and shift are the same for all cases, so a few at full size tell."""
    sample = spread_over(list(thumbnails), _SAMPLES)
    own = [pattern_of(image_of(case), case.mask) for case in sample]
    true, edges = zip(*map(reference.outline, sample), strict=True)
    small = (
        [each.pattern for each in thumbnails.values()],
        [reference.thumbnails[case.id].pattern for case in thumbnails],
    )
    orientation = guess_orientation(small, (own, true))
    upright = map(ORIENTATIONS[orientation], own)
    return Repair(orientation=orientation, shift=guess_shift(upright, edges))


def _shared_with_baseline(cases: Sequence[Case], reference: Reference, repair: Repair) -> bool:
    def baseline(case: Case) -> np.ndarray:
        return np.maximum(reference.baseline(case), 0)

    placed = Repair(orientation=repair.orientation, shift=repair.shift)
    if placed == Repair():
        return False
    small = {case: thumbnail(baseline(case), case.mask) for case in spread_over(cases, _SAMPLES)}
    return placed == _placement(small, reference, baseline)


def _errors(images: EntryImages, reference: Reference, repair: Repair) -> Errors:
    def mended(case: Case) -> np.ndarray:
        return repair.undo(images.image(repair.order.get(case, case)))

    if reference.blind and (views := reference.held_out):
        views.add(images.sound)
        return views.errors(images.sound, mended, views.calibrations(images.sound, mended))
    fits = reference.calibrations(images.sound, mended)
    errors = {}
    for case in images.sound:
        values = reference.scored_pixels(pixels(mended(case), case.mask), fits[case.group], case)
        errors[case] = rmse(values, reference.truth(case))
    return errors


def _helps(before: Errors, after: Errors, cases: Sequence[Case]) -> bool:
    old, new = ([errors[case] for case in cases] for errors in (before, after))
    most = _MOST_ERROR_LEFT if len(cases) > 2 else _MOST_ERROR_LEFT_IN_FEW
    mostly_better = np.less(new, old).mean() >= _LEAST_SHARE_BETTER
    return bool(mostly_better and math.hypot(*new) < most * math.hypot(*old))


def _board_headroom(errors: Errors, reference: Reference) -> float:
    """The mean over all patients, in which those that failed still count as 0."""
    pairs: dict[str, list[tuple[float, float]]] = {}
    for case, error in errors.items():
        pairs.setdefault(case.group, []).append((error, reference.rmse_fbp[case.id]))
    scores = [max(0.0, headroom(*zip(*group, strict=True))) for group in pairs.values()]
    return math.fsum(scores) / len({case.group for case in reference.cases})
