"""The defects that an import met: which leave a caveat, and what was mended."""

import logging
import math
from collections import defaultdict
from enum import Enum

import numpy as np
from numpy.typing import NDArray

from ctkit.caveats import Check, refuse, warn
from ctkit.errors import some

log = logging.getLogger(__name__)


class Defect(Enum):
    """The sentence for each. `count` is their number, and `places` lists the first few."""

    DARK_FRAME = "dark frames that differ grossly from the rest were left out: {places}."
    FLAT_FRAME = "flat frames that differ grossly from the rest were left out: {places}."
    BIN = "dead, stuck or unreliable bins were given their neighbours' values: {places}."
    VIEW = "blank views were given their neighbours' values: {places}."
    RAY = "{count:,} rays dropped out or were far too bright, and got their neighbours' values."
    MENDED = "{count:,} rays in all were interpolated."
    STARVED = "{count:,} rays had no counts above the dark level, and got the lowest transmission."
    SATURATED = "{count:,} rays, or their flat fields, are at the detector's highest count."
    ONE_END = (
        "the sample covers the air bins at one end in {count:,} views, where the other end alone "
        "was taken as air."
    )
    BOTH_ENDS = "in {count:,} views neither end looks like air."


# The check, the shares of a scan above which it warns and refuses, and the cause.
_CAVEATS = {
    Defect.MENDED: (
        Check.DEFECTS,
        0.01,
        0.2,
        "{share} of a scan's rays lie in dead bins or blank views, or dropped out. They are "
        "interpolated, and --verbose lists them. Check --flat and --dark.",
    ),
    Defect.STARVED: (
        Check.DEFECTS,
        0.001,
        0.25,
        "{share} of a scan's rays have no counts above the dark level, so dense parts come out too "
        "light, with streaks. Check --dark.",
    ),
    # Counts that were made without noise may lie at the top too, so this is never sure.
    Defect.SATURATED: (
        Check.DEFECTS,
        0,
        math.inf,
        "{share} of a scan's rays, or their flat fields, are at the detector's highest count. If "
        "it was saturated, thin parts come out too light, and only a shorter exposure mends that.",
    ),
    Defect.BOTH_ENDS: (
        Check.FLAT_FIELD,
        0.005,
        0.05,
        "in {share} of a scan's views neither end looks like air, so their line integrals are too "
        "low. Give --flat, or a smaller --air.",
    ),
}


class Defects:
    """What was found in all cases, for one message of each kind. A case may be read twice."""

    def __init__(self) -> None:
        self._counts: dict[Defect, dict[tuple[str, int], int]] = defaultdict(dict)
        self._places: dict[Defect, set[int]] = defaultdict(set)
        self._told: set[tuple[Defect, bool]] = set()

    def add(self, name: str, case: int, defect: Defect, where: NDArray) -> None:
        if not (count := np.count_nonzero(where)):
            return
        self._counts[defect][name, case] = int(count)
        self._places[defect].update(np.flatnonzero(where).tolist() if where.ndim == 1 else ())
        if defect in _CAVEATS:
            self._judge(name, defect, count / where.size)

    def _judge(self, name: str, defect: Defect, share: float) -> None:
        check, warn_above, refuse_above, cause = _CAVEATS[defect]
        if share > warn_above and (defect, share > refuse_above) not in self._told:
            (refuse if share > refuse_above else warn)(
                check, name, cause.format(share=f"{share:.1%}")
            )
            self._told.add((defect, share > refuse_above))

    def note(self) -> None:
        for defect, counts in self._counts.items():
            names = some(list(dict.fromkeys(name for name, _ in counts)), 3)
            places = some(list(map(str, sorted(self._places[defect]))), 10) + " (counted from 0)"
            log.info(f"{names}: {defect.value.format(count=sum(counts.values()), places=places)}")
