"""The defects that an import met, in words."""

import logging
from collections import defaultdict
from enum import Enum

import numpy as np
from numpy.typing import NDArray

from ctkit.errors import some

log = logging.getLogger(__name__)


class Defect(Enum):
    """The sentence for each. `count` is their number, and `places` lists the first few."""

    DARK_FRAME = "dark frames that differ grossly from the rest were left out: {places}."
    FLAT_FRAME = "flat frames that differ grossly from the rest were left out: {places}."
    BIN = "dead, stuck or unreliable bins were given their neighbours' values: {places}."
    VIEW = "blank views were given their neighbours' values: {places}."
    RAY = "{count:,} rays dropped out or were far too bright, and got their neighbours' values."
    STARVED = (
        "{count:,} rays had no counts above the dark level, and may show as streaks. They were "
        "given the lowest transmission."
    )
    SATURATED = (
        "{count:,} rays, or their flat fields, are at the detector's highest count. If it was "
        "saturated, thin parts come out too light, and only a shorter exposure mends that."
    )
    ONE_END = (
        "the sample covers the air bins at one end in {count:,} views, where the other end alone "
        "was taken as air."
    )
    BOTH_ENDS = (
        "in {count:,} views neither end looks like air, so their line integrals are too low. Give "
        "--flat, or a smaller --air."
    )


class Defects:
    """What was found in all cases, for one message of each kind. A case may be read twice."""

    def __init__(self) -> None:
        self._counts: dict[Defect, dict[tuple[str, int], int]] = defaultdict(dict)
        self._places: dict[Defect, set[int]] = defaultdict(set)

    def add(self, name: str, case: int, defect: Defect, where: NDArray) -> None:
        if count := np.count_nonzero(where):
            self._counts[defect][name, case] = int(count)
            self._places[defect].update(np.flatnonzero(where).tolist() if where.ndim == 1 else ())

    def warn(self) -> None:
        for defect, counts in self._counts.items():
            names = some(list(dict.fromkeys(name for name, _ in counts)), 3)
            places = some(list(map(str, sorted(self._places[defect]))), 10) + " (counted from 0)"
            log.warning(
                f"{names}: {defect.value.format(count=sum(counts.values()), places=places)}"
            )
