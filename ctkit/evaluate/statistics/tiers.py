"""Tiers: the solvers that the unadjusted paired t-test does not separate from the best one left."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from ctkit.evaluate.notes import Note, counted
from ctkit.evaluate.statistics.paired import critical_t, is_separated, size_of, t_test

LEVELS = {"tier": 0.05, "tier_1pct": 0.01}
FEW = 30
_FAR = 0.1


@dataclass
class Tiers:
    columns: dict[str, dict[str, int]] = field(default_factory=dict)
    """For each name of `LEVELS`, the tier of each solver."""
    remarks: dict[str, dict[str, str]] = field(default_factory=dict)
    """For the solvers that share a tier though they are clearly behind: words, by its head."""

    def cells(self, solver: str) -> dict[str, int | None]:
        return {name: self.columns.get(name, {}).get(solver) for name in LEVELS}


def make_tiers(values: Mapping[str, NDArray]) -> Tiers:
    """`values` holds each solver's score on each patient, the best solver first."""
    tiers = Tiers()
    if len(best := next(iter(values.values()), np.empty(0))) < 2:
        return tiers
    size = size_of(*values.values())
    for name, level in LEVELS.items():
        column = tiers.columns[name] = {}
        left, number = list(values), 0
        while left:
            (head, *others), left, number = left, [], number + 1
            column[head] = number
            for solver in others:
                test = t_test(values[head] - values[solver], size=size)
                if is_separated(test, level):
                    left.append(solver)
                    continue
                column[solver] = number
                if left or is_far(test["mean_diff"], best):
                    behind = f"{abs(test['mean_diff']):.3g} behind"
                    remark = f"not separated from {head} at {percent(level)}, though {behind}"
                    tiers.remarks.setdefault(solver, {}).setdefault(head, remark)
    return tiers


def is_far(difference: float, reference: NDArray) -> bool:
    """Over a tenth of the reference's mean: too large to pass without a word, whatever its p."""
    return bool(abs(difference) > _FAR * abs(reference.mean()))


def percent(level: float) -> str:
    return f"{100 * level:g} %"


def power_notes(n: int, unit: str) -> Iterator[Note]:
    if n == 1:
        yield Note(f"with one {unit}, no test is possible: there are no tiers or intervals.")
    elif n < FEW:
        needed = ", and ".join(
            f"{critical_t(n, level) / n**0.5:.2f} at {percent(level)}" for level in LEVELS.values()
        )
        yield Note(
            f"with {counted(n, unit)}, the t-test separates two solvers only if the effect size "
            f"|dz| exceeds {needed}. Solvers that are not separated can still be far apart."
        )
