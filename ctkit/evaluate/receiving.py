"""Reading an entry, once: which of its cases are sound, by the rules of `score` and `--check`."""

import contextlib
import hashlib

import numpy as np
from numpy.typing import NDArray

from ctkit.errors import CtkitError, some
from ctkit.evaluate.cases import Case
from ctkit.evaluate.entries import Entry
from ctkit.evaluate.failures import FAILURES, GROUP_FAILED
from ctkit.evaluate.likeness import Thumbnail, thumbnail
from ctkit.evaluate.spool import Spool
from ctkit.evaluate.submission import reason_of


class Received:
    """Keeps the images in `spool`, so that a compressed or foreign file is decoded only once.

    Raises CtkitError if no image at all can be read.
    """

    def __init__(self, entry: Entry, spool: Spool) -> None:
        self.entry, self._spool = entry, spool
        self.thumbnails: dict[str, Thumbnail] = {}
        self._digests: dict[str, bytes] = {}
        self._faults: list[str] = []
        with contextlib.closing(entry):
            own = {case.id: self._inspect(case) for case in entry.in_file_order()}
        if set(own.values()) == {"misshapen"}:
            raise CtkitError(self._faults[0])
        # The others of the group fail too: calibrated without the hard case, they could gain.
        broken = {case.group for case in entry.cases if own.get(case.id) != "ok"}
        self.sound = [case for case in entry.cases if case.group not in broken]
        self.status = {case.id: own.get(case.id, "missing") for case in entry.cases}
        for case in entry.cases:
            if case.group in broken and self.status[case.id] == "ok":
                self.status[case.id] = GROUP_FAILED

    def _inspect(self, case: Case) -> str:
        if (slot := self.entry.slot(case)) and not slot.finished:
            return "dnf"
        try:
            image = self.entry.image(case)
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
        found = []
        for status, cause in FAILURES.items():
            if failed := [case for case, own in self.status.items() if own == status]:
                example = f" {self._faults[0]}" if status == "misshapen" else ""
                found.append(
                    f"{cause}: {some(failed, 10)}. These and their patients score 0.{example}"
                )
        return found
