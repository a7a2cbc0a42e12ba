"""What `score` and `score --check` share: opening the scans and entries, and reading each entry."""

import contextlib
import hashlib
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ctkit.caveats import Caveat, found
from ctkit.checks.window import Window
from ctkit.errors import CtkitError, UsageError, some, suggest
from ctkit.evaluate.metric import FAILURES, GROUP_FAILED
from ctkit.evaluate.scoring.case_set import CaseSet, CaseSource, open_cases
from ctkit.evaluate.scoring.cases import Case
from ctkit.evaluate.scoring.entries import open_entries
from ctkit.evaluate.scoring.entry import Entry, InvalidEntry, invalid_for
from ctkit.evaluate.scoring.entry_files import reason_of
from ctkit.evaluate.scoring.orders import ORDERS
from ctkit.evaluate.scoring.places import Place
from ctkit.evaluate.scoring.thumbnails import Thumbnail, thumbnail
from ctkit.evaluate.scoring.value_scale import check_truth_values, has_water_scale
from ctkit.files.cases import Scans
from ctkit.files.shards import require_whole
from ctkit.files.spool import Spool
from ctkit.files.streams import Locations, as_list, check_one_pipe
from ctkit.importers.bare_units import AS_STORED, BareUnits
from ctkit.importers.source import OpenFiles

log = logging.getLogger(__name__)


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
                    f"{cause}: {some(failed, 10)}. These and their patients score 0.{example}"
                )
        return sentences


@dataclass
class Submissions:
    case_set: CaseSet
    entries: list[Entry]
    invalid: list[InvalidEntry]
    caveats_of_cases: list[Caveat]
    """Those that were left before any entry was opened."""

    @property
    def cases(self) -> Sequence[Case]:
        return self.case_set.cases

    def read(self) -> Iterator[EntryImages]:
        """Each takes the place of the last. An entry that proves unreadable joins `invalid`."""
        with Spool() as spool:
            for entry in self.entries:
                try:
                    images = EntryImages(entry, self.cases, spool)
                except CtkitError as error:
                    self.reject(entry, error)
                    continue
                for failure in images.failures():
                    log.warning(f"{entry.name}: {failure}")
                yield images

    def reject(self, entry: Entry, error: CtkitError) -> None:
        self.invalid.append(invalid_for(error, entry.name, entry.path, entry.inputs))


@contextlib.contextmanager
def open_submissions(
    reconstructions: Locations,
    source: CaseSource,
    window: Window | None,
    order: str,
    need_truth: bool,
    seeds_of: Sequence[str] = (),
    bare: BareUnits = AS_STORED,
) -> Iterator[Submissions]:
    if order not in ORDERS:
        raise UsageError(f"no order '{order}'. {suggest(order, ORDERS)}")
    if not (recon_files := as_list(reconstructions)) or not source.locations:
        raise UsageError("score needs at least one reconstruction, and --scans or --truth.")
    check_one_pipe([*source.locations, *recon_files])
    # Images of the truth, of the baseline and of an entry are read in turn.
    with OpenFiles(most=1 if source.truth is None else 3) as opened:
        judged = open_cases(source, opened, window, bare)
        require_whole(judged.scans if need_truth else (), "scoring")
        for file in judged.scans if need_truth else ():
            _require_truth(file)
        for case in judged.cases:
            # Broken scans must fail here, and not pass for a fault of the first entry.
            _ = case.measurement_hash
        if with_truth := [case for case in judged.cases if case.has_truth]:
            check_truth_values(with_truth, judged.inputs[0].history)
        if need_truth and not has_water_scale(judged.cases, judged.inputs):
            for case in judged.cases:
                case.has_water_scale = False
        so_far = found()
        entries = open_entries(
            recon_files, judged.cases, opened, order, seeds_of, judged.bare, source.truth
        )
        yield Submissions(judged, *entries, so_far)


def _require_truth(scans: Scans) -> None:
    if not scans.has_truth and not scans.history:  # as in a blind export
        raise CtkitError(
            f"{scans.name} has no truth, which scoring needs. To validate an entry against it, "
            "add --check."
        )
    scans.require_truth("scoring")
