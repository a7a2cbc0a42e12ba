"""Every pair of solvers on a board, tested as one family.

The leader is chosen on the scores that it is tested on, so any pair could have been the one that
is reported. Verdicts, intervals, tiers and marks all come from here, and so cannot disagree.

Holm's correction needs tiny p-values, which a few runs give only if the solvers pool their spreads.
But pooling trusts an erratic solver whose runs agree by chance. So a pair must also pass the
uncorrected test by its own spreads, as it would have to on a board of two.
"""

from collections.abc import Container, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from ctkit.evaluate.statistics.paired import DECIMALS, holm_steps, size_of
from ctkit.evaluate.statistics.uncertainty import ErrorPart, p_value, pooled, reach, run_spreads
from ctkit.files.tables import Row

LEVEL = 0.05
_ALL, _OF_RUNS = slice(None), slice(1, None)  # of the parts of an error


class AllPairs:
    """`scores` holds each solver's finite score on each of at least two patients.

    `runs` holds the mean of each of its runs. One of `trained` that has a single run is taken to
    vary as much as a rival that has several.
    """

    def __init__(
        self,
        scores: Mapping[str, NDArray],
        runs: Mapping[str, NDArray],
        trained: Container[str] = (),
    ) -> None:
        values = np.array(list(scores.values()), np.float64)
        self._place = {solver: place for place, solver in enumerate(scores)}
        self._n, negligible = values.shape[1], size_of(values) * 10**-DECIMALS
        self._spreads = run_spreads([runs[solver] for solver in scores], negligible)
        self._pooled_spreads = pooled(self._spreads)
        self._runs = np.array([len(runs[solver]) for solver in scores])
        self._borrows = np.array([solver in trained for solver in scores]) & (self._runs == 1)

        a, b = np.triu_indices(len(values), 1)
        self.count = len(a)
        self._mean, self._sd = np.empty((2, self.count))
        for first in range(len(values) - 1):
            differences, start = values[first] - values[first + 1 :], self._index(first, first + 1)
            self._mean[start : start + len(differences)] = differences.mean(axis=1)
            self._sd[start : start + len(differences)] = differences.std(axis=1, ddof=1)
        self._mean[np.abs(self._mean) < negligible] = 0
        self._sd[self._sd < negligible] = 0

        parts = self._error(a, b, self._spreads)
        self._p = p_value(self._mean, parts)
        self._pooled_p = p_value(self._mean, self._error(a, b, self._pooled_spreads))
        # Rounded scores can differ by a constant by chance, so such a pair takes the sign test.
        self._is_constant = (sum(part.variance for part in parts) == 0) & (self._mean != 0)
        self._pooled_p[self._is_constant] = 2.0 ** (1 - self._n)
        corrected, self._left = holm_steps(self._pooled_p, self.count)
        self._p_holm = np.maximum(corrected, self._p)

    def __contains__(self, solver: str) -> bool:
        return solver in self._place

    def _index(self, a: NDArray | int, b: NDArray | int) -> NDArray:
        """The pair's place among all pairs above the diagonal."""
        low, high = np.minimum(a, b), np.maximum(a, b)
        return low * (2 * len(self._place) - low - 3) // 2 + high - 1

    def _error(self, a: NDArray | int, b: NDArray | int, spreads: ErrorPart) -> list[ErrorPart]:
        """The parts of a difference's error: from the patients, and from each solver's runs."""
        parts = [ErrorPart(self._sd[self._index(a, b)] ** 2 / self._n, np.array(self._n - 1))]
        for own, rival in ((a, b), (b, a)):
            share = 1 / self._runs[own] + self._borrows[rival]
            parts.append(ErrorPart(share * spreads.variance[own], spreads.freedom[own]))
        return parts

    def difference(self, a: str, b: str) -> float:
        first, second = self._place[a], self._place[b]
        mean = float(self._mean[self._index(first, second)])
        return mean if first < second else 0.0 - mean

    def separated(self, solvers: Sequence[str], level: float = LEVEL) -> NDArray:
        """A square array: whether the test tells each of these solvers from each other."""
        places = np.array([self._place[solver] for solver in solvers], int)
        found = np.zeros((len(places), len(places)), bool)
        a, b = np.triu_indices(len(places), 1)
        found[a, b] = found[b, a] = self._p_holm[self._index(places[a], places[b])] < level
        return found

    def test(self, a: str, b: str) -> Row:
        """The mean of a - b with its interval, dz, and the p-value before and after Holm."""
        first, second = self._place[a], self._place[b]
        at, mean = self._index(first, second), self.difference(a, b)
        sd, p, p_holm = float(self._sd[at]), float(self._p[at]), float(self._p_holm[at])
        row: Row = {"mean_diff": mean, "p_holm": p_holm}
        if sd:
            row["dz"] = mean / sd
        else:
            row["dz"] = None if mean else 0.0
        if self._is_constant[at]:
            return row | dict.fromkeys(["ci_low", "ci_high", "p_t"])
        half = self._reach(first, second)
        return row | {"ci_low": mean - half, "ci_high": mean + half, "p_t": p}

    def _reach(self, a: int, b: int, parts: slice = _ALL) -> float:
        """Half the interval: at Bonferroni's level, or at the step of Holm's that separates it."""
        at = self._index(a, b)
        is_late = self._p_holm[at] < LEVEL <= self._pooled_p[at] * self.count
        level = LEVEL / (self._left[at] if is_late else self.count)
        corrected = reach(self._error(a, b, self._pooled_spreads)[parts], level)
        alone = reach(self._error(a, b, self._spreads)[parts], LEVEL)
        return float(max(corrected, alone))

    def runs_outweigh(self, a: str, b: str) -> bool:
        """Whether the spread between runs alone would keep the two from being separated."""
        return self._reach(self._place[a], self._place[b], _OF_RUNS) > abs(self.difference(a, b))
