"""How far a rank could move on other patients: the percentile bootstrap (Efron, 1979)."""

import numpy as np
from numpy.typing import NDArray

from ctkit.evaluate.statistics.paired import size_of, without_rounding

RESAMPLES = 2000
_BLOCK_CELLS = 2_000_000


def rank_intervals(values: NDArray, seed: int) -> list[tuple[int, int]]:
    """The 95 % interval of each solver's rank, from scores (solver, patient).

    Every solver meets the same resamples. Solvers with the same mean span all places they share.
    """
    (solvers, n), size = values.shape, size_of(values)
    random, block = np.random.default_rng(seed), max(1, _BLOCK_CELLS // n)
    means: list[NDArray] = []
    for done in range(0, RESAMPLES, block):
        draws = random.integers(n, size=(min(block, RESAMPLES - done), n))
        weights = np.array([np.bincount(draw, minlength=n) for draw in draws]) / n
        means.extend(without_rounding(weights @ values.T, size))
    ahead = [solvers - np.sort(each).searchsorted(each, side="right") for each in means]
    not_behind = [solvers - np.sort(each).searchsorted(each, side="left") for each in means]
    low = np.quantile(ahead, 0.025, axis=0, method="inverted_cdf") + 1
    high = np.quantile(not_behind, 0.975, axis=0, method="inverted_cdf")
    return list(zip(low.tolist(), high.tolist(), strict=True))
