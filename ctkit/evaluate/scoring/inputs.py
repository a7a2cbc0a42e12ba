"""What `score` and `score --check` share: opening the scans and entries, and reading each entry."""

import contextlib
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ctkit.caveats import Caveat, found
from ctkit.checks.problems import refuse_or_warn
from ctkit.checks.shared_blur import same_scan_problem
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
from ctkit.importers.bare_units import BareUnits
from ctkit.importers.source import OpenFiles

log = logging.getLogger(__name__)


@dataclass
class ScoringInputs:
    case_set: CaseSet
    entries: list[Entry]
    invalid: list[InvalidEntry]
    caveats_of_cases: list[Caveat]
    """The caveats of the scans or the truth, which concern every entry."""

    @property
    def cases(self) -> Sequence[Case]:
        return self.case_set.cases

    def read(self) -> Iterator[EntryImages]:
        """Each entry's images, valid until the next are read. An unreadable one joins `invalid`."""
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
    order: str,
    bare: BareUnits,
    window: Window | None = None,
    seeds_of: Sequence[str] = (),
    *,
    need_truth: bool = True,
) -> Iterator[ScoringInputs]:
    if order not in ORDERS:
        raise UsageError(f"no order '{order}'. {suggest(order, ORDERS)}")
    locations = as_list(reconstructions)
    if not locations or not source.locations:
        raise UsageError("score needs at least one reconstruction, and --scans or --truth.")
    check_one_pipe([*source.locations, *locations])
    # Images of the truth, of the baseline and of an entry are read in turn.
    with OpenFiles(most=1 if source.truth is None else 3) as files:
        case_set = open_cases(source, files, window, bare)
        _check_cases(case_set, need_truth)
        if (
            need_truth
            and case_set.has_truth
            and not has_water_scale(case_set.cases, case_set.inputs)
        ):
            for case in case_set.cases:
                case.has_water_scale = False
        caveats_of_cases = found()
        entries, invalid = open_entries(
            locations, case_set.cases, files, order, seeds_of, case_set.bare, source.truth
        )
        if not case_set.scans:
            truth, *others = *case_set.inputs, *(file for each in entries for file in each.inputs)
            problems = {same_scan_problem(truth.history, file.history) for file in others}
            refuse_or_warn(case_set.cases[0].origin, problems, truth.history)
        yield ScoringInputs(case_set, entries, invalid, caveats_of_cases)


def _check_cases(case_set: CaseSet, need_truth: bool) -> None:
    """Read every case now, so that a broken one cannot pass for a fault of the first entry."""
    if need_truth:
        require_whole(case_set.scans, "scoring")
        _require_reference(case_set.scans)
    for case in case_set.cases:
        _ = case.measurement_hash
    if with_truth := [case for case in case_set.cases if case.has_truth]:
        check_truth_values(with_truth, case_set.inputs[0].history)


def _require_reference(files: Sequence[Scans]) -> None:
    """All files need a truth, or else all need held-out views and no truth."""
    without = [scans for scans in files if not scans.has_truth]
    for scans in without:
        if scans.held_out_geometry:
            continue
        if not scans.history:  # as in a blind export
            raise CtkitError(
                f"{scans.name} has no truth, which scoring needs. To validate an entry against it, "
                "add --check."
            )
        raise CtkitError(
            f"{scans.name} holds no truth and no held-out views, and scoring needs one of them. "
            "Withhold views with 'ctkit degrade --hold-out 0.2' and reconstruct from the rest, or "
            "add a truth with 'ctkit import --truth'."
        )
    if without and (other := next((scans for scans in files if scans.has_truth), None)):
        raise CtkitError(
            f"{other.name} has a truth and {without[0].name} has none, so their cases cannot share "
            "a board. Score them apart."
        )
