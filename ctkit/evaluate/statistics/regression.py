"""Least squares for many solvers at once, with errors that allow for related cases."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ctkit.evaluate.statistics.paired import DECIMALS
from ctkit.evaluate.statistics.uncertainty import ErrorPart, p_value, pooled, reach, run_spreads


@dataclass(frozen=True)
class Estimates:
    """Values, and how far each moves when one patient is left out: the cluster jackknife.

    See MacKinnon, Nielsen and Webb, J. Appl. Econom. 38(5), 2023. `shifts` has the patients on
    its first axis, and is NaN where a single patient decides a value.
    """

    value: NDArray
    shifts: NDArray
    of_runs: tuple[ErrorPart, ...] = ()
    """What the spread between runs adds to each value's error."""

    def __getitem__(self, index: tuple | int | slice) -> "Estimates":
        index = index if isinstance(index, tuple) else (index,)
        of_runs = tuple(ErrorPart(x.variance[index], x.freedom[index]) for x in self.of_runs)
        return Estimates(self.value[index], self.shifts[:, *index], of_runs)

    def __sub__(self, other: "Estimates") -> "Estimates":
        """The difference between two solvers, whose runs are independent."""
        of_runs = self.of_runs + other.of_runs
        return Estimates(self.value - other.value, self.shifts - other.shifts, of_runs)

    @property
    def error(self) -> NDArray:
        """The standard error from the patients."""
        patients = len(self.shifts)
        return np.sqrt((self.shifts**2).sum(axis=0) * (patients - 1) / patients)

    def _parts(self) -> list[ErrorPart]:
        """Rounding errors of the fit are no evidence, however steady they are."""
        variance = np.maximum(self.error, 10.0**-DECIMALS) ** 2
        return [ErrorPart(variance, np.array(len(self.shifts) - 1)), *self.of_runs]

    def interval(self) -> tuple[NDArray, NDArray]:
        """The 95 % interval."""
        half = reach(self._parts(), 0.05)
        return self.value - half, self.value + half

    def p_two_sided(self) -> NDArray:
        p = p_value(self.value.round(DECIMALS), self._parts())
        return np.where(np.isnan(self.error), np.nan, p)


def fit(terms: NDArray, scores: NDArray, patient: NDArray) -> Estimates:
    """Coefficients (term, solver), from full-rank terms (case, term) and scores (case, solver)."""
    gram = terms.T @ terms
    value = np.linalg.solve(gram, terms.T @ scores)
    residuals = scores - terms @ value
    members = np.split(np.argsort(patient, kind="stable"), np.bincount(patient).cumsum()[:-1])
    shifts = np.full((len(members), *value.shape), np.nan)
    for shift, own in zip(shifts, members, strict=True):
        others = gram - terms[own].T @ terms[own]
        if np.linalg.eigvalsh(others)[0] > 1e-10 * np.trace(gram):
            shift[:] = -np.linalg.solve(others, terms[own].T @ residuals[own])
    return Estimates(value, shifts)


def fit_runs(terms: NDArray, runs: Sequence[NDArray], patient: NDArray) -> Estimates:
    """As `fit`, from an array (run, case) for each solver."""
    means = np.reshape([own.mean(axis=0) for own in runs], (len(runs), len(terms)))
    found = fit(terms, means.T, patient)
    if all(len(own) == 1 for own in runs):
        return found
    by_run = [np.linalg.lstsq(terms, own.T, rcond=None)[0] for own in runs]
    spreads = [pooled(run_spreads(term, 10.0**-DECIMALS)) for term in zip(*by_run, strict=True)]
    variance, freedom = np.swapaxes(spreads, 0, 1)
    return replace(found, of_runs=(ErrorPart(variance / list(map(len, runs)), freedom),))


def independent(*blocks: NDArray) -> bool:
    terms = np.hstack(blocks)
    return bool(np.linalg.matrix_rank(terms, 1e-4 * np.sqrt(len(terms))) == terms.shape[1])
