"""Finding each sinogram's truth, and checking that a published one gives its sinogram."""

import logging
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ctkit.caveats import Check, warn
from ctkit.errors import CtkitError, some
from ctkit.geometry import Geometry
from ctkit.importers.name_pairs import paired_names, without_ending
from ctkit.importers.source import ImportedCase, Reading, SourceFile

log = logging.getLogger(__name__)

_KEYS: dict[str, Callable[[ImportedCase], str | None]] = {
    "id": lambda case: case.case_id,
    "file name": lambda case: case.subject,
}

_MOST_FILES = 16
_VIEWS = 32


def join_truth(
    scans: Sequence[ImportedCase], images: Sequence[ImportedCase]
) -> tuple[list[ImportedCase], str]:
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
    if named_alike := _by_file_names(scans, images):
        log.info("joined the truth by file name")
        return named_alike, "file name"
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


def _by_file_names(
    scans: Sequence[ImportedCase], images: Sequence[ImportedCase]
) -> list[ImportedCase]:
    """Empty unless each file of scans has a namesake with as many images: a file, or a folder."""
    for own, true in product(_by_name(scans), _by_name(images)):
        pairs = paired_names(list(own), list(true))
        own_parts, true_parts = list(own.values()), list(true.values())
        parts = [(own_parts[a], true_parts[b]) for a, b in pairs.items()]
        if len(true) > 1 and len(pairs) == len(own) and all(len(a) == len(b) for a, b in parts):
            found = {scan: image for part in parts for scan, image in zip(*part, strict=True)}
            return [found[scan] for scan in scans]
    return []


def _by_name(cases: Sequence[ImportedCase]) -> list[dict[Path, list[ImportedCase]]]:
    """By their files, and by their folders."""
    files, folders = defaultdict(list), defaultdict(list)
    for case in cases:
        files[without_ending(case.source.path)].append(case)
        folders[case.source.path.parent].append(case)
    return [files, folders]


def attach_truth(
    scans: Sequence[ImportedCase], images: Sequence[ImportedCase], reading: Reading
) -> list[ImportedCase]:
    """What a data set gives that may come with both: its scans with their truth, or its images."""
    if images and (reading.as_truth or not scans):
        return list(images)
    if images and not reading.has_truth_flag:
        truths, reading.settings["truth_joined_by"] = join_truth(scans, images)
        for scan, truth in zip(scans, truths, strict=True):
            scan.truth = truth
    return list(scans)


def own_truths(scans: Sequence[ImportedCase]) -> list[ImportedCase]:
    """The images that came with the scans: one for each, or none."""
    truths = [scan.truth for scan in scans if scan.truth is not None]
    if truths and (without := [scan.source.name for scan in scans if scan.truth is None]):
        raise CtkitError(
            f"{some(list(dict.fromkeys(without)))} came without truth, unlike the other scans. "
            "Import them separately, or give --truth for all."
        )
    return truths


def _only(candidates: Sequence[ImportedCase], scan: ImportedCase) -> ImportedCase:
    if len(candidates) > 1:
        names = [f"{case.case_id} in {case.source.name}" for case in candidates]
        raise CtkitError(
            f"{scan.source.name} has more than one truth: {some(names)}. Give --truth only one."
        )
    return candidates[0]


class Reprojection:
    """Looks at the first case of each file, which costs no second pass through it."""

    def __init__(self, geometry: Geometry, settings: dict[str, Any]) -> None:
        self._geometry, self._settings = geometry, settings
        self._misfits: dict[SourceFile, float] = {}

    def __call__(
        self, scan: ImportedCase, truth: ImportedCase, sinogram: NDArray, image: NDArray | None
    ) -> None:
        if scan.misfit is None or scan.source in self._misfits or len(self._misfits) >= _MOST_FILES:
            return
        from ctkit.projector.operator import Projector

        views = slice(None, None, max(1, self._geometry.views // _VIEWS))
        measured = sinogram[:, views].astype(np.float64)
        projected = Projector(self._geometry.with_views(views))(image)
        size = max(float(np.linalg.norm(measured)), float(np.linalg.norm(projected)), 1e-30)
        misfit = self._misfits[scan.source] = float(np.linalg.norm(projected - measured) / size)
        self._settings["reprojection_misfit"] = max(self._misfits.values())
        if not misfit <= scan.misfit:
            warn(
                Check.TRUTH,
                f"{truth.source.name} and {scan.source.name}",
                f"the projection of the truth differs from its sinogram by {misfit:.2%}, where "
                f"under {scan.misfit:.1%} is expected. Check that the files belong together; "
                "'ctkit calibrate' fits the geometry.",
            )

    def report(self) -> None:
        if self._misfits:
            log.info(
                f"projected the first truth of {len(self._misfits)} of the files: it differs from "
                f"its sinogram by at most {max(self._misfits.values()):.2%}"
            )
