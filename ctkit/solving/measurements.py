"""The sinograms that a solver is handed: those of a file, less the matter outside its grid."""

import contextlib
import logging
import weakref
from collections.abc import Sequence

from numpy.typing import NDArray

from ctkit.files.cases import Scans
from ctkit.files.outside_cache import CachedSurroundings
from ctkit.files.spool import Spool
from ctkit.iterative.outside import RULE
from ctkit.progress import progress
from ctkit.projector import Projector
from ctkit.solving.spec import KEEP

log = logging.getLogger(__name__)


class OutsideMatter:
    """Its line integrals, for the cases of a file that have any. They wait in a temporary file."""

    def __init__(self, scans: Scans, A: Projector, rule: int) -> None:
        closing, surroundings = contextlib.ExitStack(), CachedSurroundings(A, rule)
        weakref.finalize(self, closing.close)
        self.spool = closing.enter_context(Spool())
        if not surroundings.can_be_seen:
            return
        with progress("outside the grid", len(scans)) as bar:
            for cases in scans.index_batches():
                for index, integrals in surroundings.found_in(scans.sinograms(cases)):
                    self.spool[str(cases[index])] = integrals
                bar.update(len(cases))


# A lab job holds on to these, so that its solver's budget does not pay for them.
_KNOWN: weakref.WeakValueDictionary[tuple, OutsideMatter] = weakref.WeakValueDictionary()


class Measurements:
    """The constructor fits the outside matter. That is the same for all solvers, and not timed."""

    def __init__(
        self, scans: Scans, A: Projector, outside: str | None = None, rule: int | None = None
    ) -> None:
        self.scans, self._matter = scans, None
        if outside == KEEP:
            return
        rule = rule or RULE
        key = scans.sha256, scans.case_ids[0], len(scans), A.device, rule
        self._matter = _KNOWN.get(key) or _KNOWN.setdefault(key, OutsideMatter(scans, A, rule))
        if count := len(self._matter.spool):
            log.info(
                f"{count} of the {len(scans)} cases of {scans.name} have matter outside the "
                "image's grid. Its line integrals are subtracted, unless you give --outside keep."
            )

    def sinograms(self, cases: Sequence[int]) -> NDArray:
        sinograms = self.scans.sinograms(cases)
        for sinogram, case in zip(sinograms, map(str, cases), strict=True):
            if self._matter and case in self._matter.spool:
                sinogram -= self._matter.spool[case]
        return sinograms
