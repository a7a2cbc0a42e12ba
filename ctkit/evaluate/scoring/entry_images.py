"""The images of one entry, read once, and the status of each."""

import hashlib
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ctkit.errors import CtkitError, some
from ctkit.evaluate.metric import FAILURES, GROUP_FAILED
from ctkit.evaluate.scoring.case import Case
from ctkit.evaluate.scoring.entry import Entry
from ctkit.evaluate.scoring.image_files import reason_of
from ctkit.evaluate.scoring.places import Place
from ctkit.evaluate.scoring.thumbnails import Thumbnail, thumbnail
from ctkit.files.spool import Spool


class EntryImages:
    """Keeps the images in `spool`, so that a compressed or foreign file is decoded only once.

    Raises CtkitError if no image at all can be read.
    """

    def __init__(self, entry: Entry, cases: Sequence[Case], spool: Spool) -> None:
        self.entry, self._cases, self._spool = entry, cases, spool
        self.thumbnails: dict[str, Thumbnail] = {}
        self._digests: dict[str, bytes] = {}
        self._faults: list[str] = []
        held = [(entry.places[case.id], case) for case in cases if case.id in entry.places]
        held.sort(key=lambda pair: (pair[0].stack.name, pair[0].at))  # each file once, forwards
        own = {case.id: self._inspect(place, case) for place, case in held}
        if set(own.values()) == {"misshapen"}:
            raise CtkitError(self._faults[0])
        # The others of the group fail too: calibrated without the hard case, they could gain.
        broken = {case.group for case in cases if own.get(case.id) != "ok"}
        self.sound = [case for case in cases if case.group not in broken]
        self.status = {case.id: own.get(case.id, "missing") for case in cases}
        for case in cases:
            if case.group in broken and self.status[case.id] == "ok":
                self.status[case.id] = GROUP_FAILED

    def _inspect(self, place: Place, case: Case) -> str:
        if place.record.status == "dnf":
            return "dnf"
        try:
            image = place.image(case)
        except Exception as error:  # a stranger's file may break its reader in any way
            self._faults.append(reason_of(error, f"the image of {case.id}"))
            return "misshapen"
        if not np.isfinite(inside := image[case.mask]).all():
            return "non_finite"
        self._spool[case.id] = image
        self.thumbnails[case.id] = thumbnail(image, case.mask)
        self._digests[case.id] = hashlib.sha256((inside + np.float32(0)).data).digest()
        return "ok"

    def image(self, case: Case) -> NDArray:
        return self._spool[case.id]

    @property
    def content_hash(self) -> str:
        """Equal for entries with the same values in the mask, whatever their format and order."""
        parts = [case.encode() + self._digests[case] for case in sorted(self._digests)]
        return hashlib.sha256(b"".join(parts)).hexdigest() if parts else ""

    def failures(self) -> list[str]:
        """A sentence for each cause, which names its cases."""
        sentences = []
        for status, cause in FAILURES.items():
            if failed := [case.label for case in self._cases if self.status[case.id] == status]:
                example = f" {self._faults[0]}" if status == "misshapen" else ""
                sentences.append(
                    f"{cause}: {some(failed, 10)}. These and their patients fail.{example}"
                )
        return sentences
