"""What `score` and `score --check` share: opening the scans and entries, and reading each entry."""

import contextlib
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ctkit.caveats import Caveat, found
from ctkit.checks.window import Window
from ctkit.errors import CtkitError, UsageError, suggest
from ctkit.evaluate.scoring.case import Case
from ctkit.evaluate.scoring.entry import Entry, InvalidEntry, invalid_for
from ctkit.evaluate.scoring.entry_images import EntryImages
from ctkit.evaluate.scoring.join_by_order import ORDERS
from ctkit.evaluate.scoring.open_cases import CaseSet, CaseSource, open_cases
from ctkit.evaluate.scoring.open_entries import open_entries
from ctkit.evaluate.scoring.value_scale import check_truth_values, has_water_scale
from ctkit.files.cases import Scans
from ctkit.files.shards import require_whole
from ctkit.files.spool import Spool
from ctkit.files.streams import Locations, as_list, check_one_pipe
from ctkit.importers.bare_units import AS_STORED, BareUnits
from ctkit.importers.source import OpenFiles

log = logging.getLogger(__name__)


@dataclass
class ScoringInputs:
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
def open_inputs(
    reconstructions: Locations,
    source: CaseSource,
    window: Window | None,
    order: str,
    need_truth: bool,
    seeds_of: Sequence[str] = (),
    bare: BareUnits = AS_STORED,
) -> Iterator[ScoringInputs]:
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
        yield ScoringInputs(judged, *entries, so_far)


def _require_truth(scans: Scans) -> None:
    if not scans.has_truth and not scans.history:  # as in a blind export
        raise CtkitError(
            f"{scans.name} has no truth, which scoring needs. To validate an entry against it, "
            "add --check."
        )
    scans.require_truth("scoring")
