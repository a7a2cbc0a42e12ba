"""Where each solver stands, as far as the tests tell: its tier, and the interval of its rank."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import scipy

from ctkit.evaluate.notes import Note, counted
from ctkit.evaluate.statistics.all_pairs import AllPairs

LEVELS = {"tier": 0.05, "tier_1pct": 0.01}
FEW = 30
_FAR = 0.1


@dataclass
class Tiers:
    columns: dict[str, dict[str, int]] = field(default_factory=dict)
    """For each name of `LEVELS`, the tier of each solver."""
    remarks: dict[str, dict[str, str]] = field(default_factory=dict)
    """For a solver that shares a tier though it is far behind: a remark, by the tier's head."""

    def cells(self, solver: str) -> dict[str, int | None]:
        return {name: self.columns.get(name, {}).get(solver) for name in LEVELS}


def make_tiers(pairs: AllPairs, solvers: Sequence[str], best: float) -> Tiers:
    """Each tier takes the solvers that are not separated from the best one left.

    `solvers` are in order, and `best` is the mean score of the first.
    """
    tiers = Tiers()
    for name, level in LEVELS.items():
        column = tiers.columns[name] = {}
        separated = pairs.separated(solvers, level)
        left, number = list(range(len(solvers))), 0
        while left:
            first, *others = left
            head, left, number = solvers[first], [], number + 1
            column[head] = number
            for other in others:
                if separated[first, other]:
                    left.append(other)
                    continue
                solver = solvers[other]
                column[solver] = number
                gap = abs(pairs.difference(head, solver))
                if left or is_far(gap, best):
                    remark = (
                        f"not separated from {head} at {percent(level)}, though {gap:.3g} behind"
                    )
                    tiers.remarks.setdefault(solver, {}).setdefault(head, remark)
    return tiers


def rank_intervals(pairs: AllPairs, solvers: Sequence[str]) -> list[tuple[int, int]]:
    """The ranks that the tests leave open to each of `solvers`, which are in order.

    See Mogstad, Romano, Shaikh and Wilhelm, Rev. Econ. Stud. 91(1), 2024.
    """
    separated = pairs.separated(solvers)
    ahead, behind = np.tril(separated).sum(axis=1), np.triu(separated).sum(axis=1)
    return list(zip((1 + ahead).tolist(), (len(solvers) - behind).tolist(), strict=True))


def is_far(difference: float, reference: float) -> bool:
    """Over a tenth of the reference: too large to pass without a word, whatever its p."""
    return bool(abs(difference) > _FAR * abs(reference))


def percent(level: float) -> str:
    return f"{100 * level:g} %"


def power_notes(n: int, unit: str, pairs: int) -> Iterator[Note]:
    if n == 1:
        yield Note(f"with one {unit}, no test is possible: there are no tiers or intervals.")
    elif n < FEW and pairs:
        needed = ", and ".join(
            f"{-scipy.special.stdtrit(n - 1, level / pairs / 2) / n**0.5:.2f} at {percent(level)}"
            for level in LEVELS.values()
        )
        yield Note(
            f"with {counted(n, unit)} and {counted(pairs, 'pair')} of solvers, the first pair is "
            f"separated only if its effect size |dz| exceeds {needed}. Solvers that are not "
            "separated can still be far apart."
        )
