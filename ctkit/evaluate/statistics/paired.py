"""Tests on paired differences. What is undefined is None, never NaN."""

import functools
import math
from collections.abc import Sequence

import numpy as np
import scipy  # whose parts load on first use: scipy.stats is slow to import
from numpy.typing import ArrayLike, NDArray

from ctkit.files.tables import Row

EXACT_UP_TO = 500
# 0.3 - 0.2 and 0.2 - 0.1 differ in the last bit, which must not count as spread or break a tie.
DECIMALS = 12
FIGURES = ("mean_diff", "ci_low", "ci_high", "dz", "p_t", "p_wilcoxon")


def size_of(*scores: ArrayLike) -> float:
    """A power of ten, at most 1. A metric such as an MSE may be small throughout."""
    largest = max(float(np.abs(each).max(initial=0)) for each in scores)
    return 10.0 ** math.ceil(math.log10(largest)) if 1e-300 < largest < 1e-3 else 1


def without_rounding(values: NDArray, size: float) -> NDArray:
    return (values / size).round(DECIMALS)


def paired_test(a: ArrayLike, b: ArrayLike, unit: str = "patient") -> Row:
    """n, the mean of a - b with its 95 % interval, dz, two-sided p-values, and a note."""
    differences, size = np.subtract(a, b, dtype=np.float64), size_of(a, b)
    row = t_test(differences, unit, size)
    if row["n"] > 1:
        row["p_wilcoxon"] = wilcoxon(without_rounding(differences, size))
    return row


def t_test(differences: NDArray, unit: str = "patient", size: float = 1) -> Row:
    n, mean = len(differences), float(differences.mean())
    row: Row = dict.fromkeys(FIGURES) | {"n": n, "mean_diff": mean, "note": ""}
    if n == 1:
        return row | {"note": f"one {unit}: no test is possible"}
    if np.ptp(differences) < size * 10**-DECIMALS:
        if abs(mean) < size * 10**-DECIMALS:
            same = {"ci_low": 0.0, "ci_high": 0.0, "dz": 0.0, "p_t": 1.0}
            return row | same | {"note": f"the same score on every {unit}"}
        return row | {"note": f"the same difference on every {unit}: no spread for a t-test"}
    sd = float(differences.std(ddof=1))
    error = sd / math.sqrt(n)
    reach = critical_t(n, 0.05) * error
    return row | {
        "ci_low": mean - reach,
        "ci_high": mean + reach,
        "dz": mean / sd,
        "p_t": float(2 * scipy.special.stdtr(n - 1, -abs(mean) / error)),
    }


def critical_t(n: int, level: float) -> float:
    return float(scipy.special.stdtrit(n - 1, 1 - level / 2))


def is_separated(test: Row, level: float) -> bool:
    """A constant difference has no p-value, yet its t is beyond every bound."""
    return test["n"] > 1 if test["p_t"] is None else test["p_t"] < level


def wilcoxon(differences: NDArray) -> float:
    """The signed-rank test. Zeros are dropped, and ties share their mean rank."""
    differences = differences[differences != 0]
    if len(differences) > EXACT_UP_TO:
        return float(scipy.stats.wilcoxon(differences, method="approx").pvalue)
    # SciPy's exact test assumes no ties. This counts the sign patterns for the ranks as they are,
    # doubled to make mean ranks whole.
    ranks = np.rint(2 * scipy.stats.rankdata(np.abs(differences))).astype(int)
    smaller = min(ranks[differences > 0].sum(), ranks[differences < 0].sum())
    return min(1.0, 2 * float(_chance_of_at_most(tuple(sorted(ranks.tolist())))[smaller]))


@functools.lru_cache(maxsize=8)  # all pairs without ties have the same ranks
def _chance_of_at_most(ranks: tuple[int, ...]) -> NDArray:
    """The distribution of the sum of the ranks with a plus sign, up to its middle."""
    patterns, reach = np.zeros(sum(ranks) // 2 + 1), 1
    patterns[0] = 1
    for step in ranks:
        reach = min(reach + step, len(patterns))
        patterns[step:reach] += patterns[: max(0, reach - step)]
    return patterns.cumsum() / 2.0 ** len(ranks)


def holm(p_values: Sequence[float | None]) -> list[float | None]:
    """Holm's adjusted p-values. A test without a p-value still counts in the family."""
    adjusted: list[float | None] = [None] * len(p_values)
    highest = 0.0
    known = sorted((p, index) for index, p in enumerate(p_values) if p is not None)
    for done, (p, index) in enumerate(known):
        adjusted[index] = highest = min(1.0, max(highest, (len(p_values) - done) * p))
    return adjusted
