"""Finding each sinogram's truth."""

import logging
from collections import defaultdict
from collections.abc import Callable, Sequence

from ctkit.errors import CtkitError, some
from ctkit.importers.source import Case, Reading

log = logging.getLogger(__name__)

_KEYS: dict[str, Callable[[Case], str | None]] = {
    "id": lambda case: case.case_id,
    "file name": lambda case: case.subject,
}


def join_truth(scans: Sequence[Case], images: Sequence[Case]) -> tuple[list[Case], str]:
    """An image for each scan, and what they were joined by."""
    where = some(list(dict.fromkeys(image.source.name for image in images)), 3)
    unmatched = list(scans)
    for method, key in _KEYS.items():
        named = defaultdict(list)
        for image in images:
            if key(image) is not None:
                named[key(image)].append(image)
        missing = [scan for scan in scans if key(scan) not in named]
        if not missing:
            log.info("joined the truth by %s", method)
            return [_only(named[key(scan)], scan) for scan in scans], method
        unmatched = min(unmatched, missing, key=len)

    # Where names mean something and disagree, the order would pair the wrong objects.
    both_named = all(any(case.subject for case in side) for side in (scans, images))
    if both_named or len(unmatched) < len(scans):
        raise CtkitError(
            f"the truth ({where}) has no image for {some([scan.case_id for scan in unmatched])}. "
            "Add another --truth, or leave those scans out."
        )
    if len(images) != len(scans):
        raise CtkitError(
            f"the truth ({where}) holds {len(images)} images for {len(scans)} sinograms, and "
            "neither ids nor names match. Give one image for each sinogram, in the same order."
        )
    log.info(
        "joined the truth by order, as no ids or names match: %s has %s, and so on",
        scans[0].case_id,
        images[0].case_id,
    )
    return list(images), "order"


def attach_truth(scans: Sequence[Case], images: Sequence[Case], reading: Reading) -> list[Case]:
    """What a data set gives that may come with both: its scans with their truth, or its images."""
    if images and (reading.as_truth or not scans):
        return list(images)
    if images and not reading.has_truth_flag:
        truths, reading.settings["truth_joined_by"] = join_truth(scans, images)
        for scan, truth in zip(scans, truths, strict=True):
            scan.truth = truth
    return list(scans)


def own_truths(scans: Sequence[Case]) -> list[Case]:
    """The images that came with the scans: one for each, or none."""
    truths = [scan.truth for scan in scans if scan.truth is not None]
    if truths and (without := [scan.source.name for scan in scans if scan.truth is None]):
        raise CtkitError(
            f"{some(list(dict.fromkeys(without)))}: no truth, unlike the other scans. "
            "Import them separately, or give --truth for all."
        )
    return truths


def _only(candidates: Sequence[Case], scan: Case) -> Case:
    if len(candidates) > 1:
        names = [f"{case.case_id} in {case.source.name}" for case in candidates]
        raise CtkitError(
            f"{scan.source.name} has more than one truth: {some(names)}. Give --truth only one."
        )
    return candidates[0]
