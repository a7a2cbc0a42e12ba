"""Intervals and p-values for an estimate whose error has several parts, such as patients and runs.

Each part enters with its own t quantile, which holds the level whatever the parts' true sizes
(Banerjee, Sankhyā 22, 1960). Satterthwaite's single number of degrees of freedom does not: among
many solvers, some have a few runs that agree by chance, and those would win.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy  # whose parts load on first use
from numpy.typing import ArrayLike, NDArray

FEWEST_POOLED = 3
_LEAST_P = 1e-80  # with one degree of freedom, the square of a quantile far beyond it overflows
_HALVINGS = 24


class ErrorPart(NamedTuple):
    """An estimated variance and its degrees of freedom. Both may be arrays."""

    variance: NDArray
    freedom: NDArray


def reach(parts: Sequence[ErrorPart], level: ArrayLike) -> NDArray:
    """Half the width of the interval that misses with the chance `level`."""
    tail = np.divide(level, 2)
    return np.sqrt(sum(scipy.special.stdtrit(x.freedom, tail) ** 2 * x.variance for x in parts))


def p_value(value: NDArray, parts: Sequence[ErrorPart]) -> NDArray:
    """Two-sided: the level at which the interval touches 0. With one part, this is the t-test."""
    size, *arrays = np.broadcast_arrays(np.abs(value), *(x for part in parts for x in part))
    variances, freedoms = np.array(arrays[::2]), np.array(arrays[1::2], float)
    with np.errstate(divide="ignore", invalid="ignore"):
        t = np.where(size == 0, 0, size / np.sqrt(variances.sum(axis=0)))
    counts = (variances > 0) | ~variances.any(axis=0)
    fewest = np.where(counts, freedoms, np.inf).min(axis=0)
    most = np.where(counts, freedoms, 0).max(axis=0)
    p = np.array(2 * scipy.special.stdtr(fewest, -t))
    if (mixed := (fewest < most) & (p > _LEAST_P)).any():
        own = list(map(ErrorPart, variances[:, mixed], freedoms[:, mixed]))
        low = np.maximum(2 * scipy.special.stdtr(most[mixed], -t[mixed]), _LEAST_P)
        high = p[mixed]
        for _ in range(_HALVINGS):
            middle = np.sqrt(low * high)
            is_clear = reach(own, middle) < size[mixed]
            low, high = np.where(is_clear, low, middle), np.where(is_clear, middle, high)
        p[mixed] = high
    return p


def run_spreads(runs: Sequence[NDArray], negligible: float) -> ErrorPart:
    """The variance from run to run, from each solver's array of its runs' scores."""
    variance = np.array([own.var(ddof=1) if np.ptp(own) > negligible else 0.0 for own in runs])
    return ErrorPart(variance, np.array([max(1, len(own) - 1) for own in runs], float))


def pooled(spreads: ErrorPart) -> ErrorPart:
    """A few runs say little, so solvers borrow from each other as far as their spreads look alike.

    See Smyth, Stat. Appl. Genet. Mol. Biol. 3, 2004. To stay on the safe side, no spread shrinks,
    and only the solvers beyond a pair lend degrees of freedom.
    """
    if np.count_nonzero(varies := spreads.variance > 0) < FEWEST_POOLED:
        return spreads
    variance, freedom = spreads.variance.copy(), spreads.freedom.copy()
    own, half = variance[varies], freedom[varies] / 2
    logs = np.log(own) - scipy.special.digamma(half) + np.log(half)
    lent = np.sort(freedom[varies])[:-2].sum()
    if (excess := logs.var(ddof=1) - scipy.special.polygamma(1, half).mean()) > 0:
        # Smyth solves trigamma(lent / 2) = excess. Two terms of its series give a little less.
        lent = min(lent, (1 + np.sqrt(1 + 2 * excess)) / excess)
    moderated = (lent * np.exp(logs.mean()) + 2 * half * own) / (lent + 2 * half)
    variance[varies] = np.maximum(own, moderated)
    freedom[varies] += lent
    return ErrorPart(variance, freedom)
