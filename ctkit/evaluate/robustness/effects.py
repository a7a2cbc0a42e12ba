"""What each factor does to each solver, and where it turns their order round.

The curves are adjusted for the other factors, and assume no straight line in their own. A factor
with over 12 values is cut into quarters.
"""

import itertools
import math
from collections.abc import Iterator, Mapping
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ctkit.evaluate.known_metrics import HEADROOM, Measure
from ctkit.evaluate.robustness.factors import Factor
from ctkit.evaluate.robustness.sample import Sample
from ctkit.evaluate.statistics.all_pairs import LEVEL
from ctkit.evaluate.statistics.paired import holm
from ctkit.evaluate.statistics.regression import Estimates, fit_runs, independent
from ctkit.files.tables import Row


def cell(value: float | NDArray) -> float | None:
    return None if math.isnan(value) else float(value)


def interval_cells(estimate: Estimates, measure: Measure | None = None) -> Row:
    """The interval of a mean ends where its `measure` does."""
    low, high = estimate.interval()
    if measure is not None:
        least = 0 if measure is HEADROOM or measure.ideal is not None else measure.low
        value = estimate.value  # a fit may put the mean itself beyond those ends
        low, high = np.clip([low, high], np.minimum(least, value), np.maximum(measure.high, value))
    return {"ci_low": cell(low), "ci_high": cell(high)}


class Effects:
    """The effects of a sample's factors on some scores, each an array (run, case)."""

    def __init__(self, sample: Sample, scores: Mapping[str, NDArray]) -> None:
        self._sample, self._names = sample, list(scores)
        self._runs = list(scores.values())

    def sensitivity(self) -> list[Row]:
        """The change from one end of each factor to the other, with the other factors held."""
        factors = self._sample.factors
        terms = np.hstack(
            [np.ones((len(self._sample.cases), 1)), *(factor.terms for factor in factors)]
        )
        found = fit_runs(terms, self._runs, self._sample.patient)
        ends = [(factor.name, *pair) for factor in factors for pair in factor.ends]
        rows = []
        for index, solver in enumerate(self._names):
            effects, own = found[1:, index], self._runs[index].mean(axis=0)
            left = np.var(own - terms @ found.value[:, index])
            p = [cell(value) for value in effects.p_two_sided()]
            for term, ((name, low, high), p_holm) in enumerate(zip(ends, holm(p), strict=True)):
                rows.append(
                    {"solver": solver, "factor": name, "low": low, "high": high}
                    | {"effect": cell(effects.value[term]), **interval_cells(effects[term])}
                    | {"p": p[term], "p_holm": p_holm}
                    | {"r2": float(1 - left / own.var()) if np.ptp(own) else None}
                )
        return rows

    @cached_property
    def _at_levels(self) -> list[tuple[Factor, Estimates]]:
        """Means (level, solver) with the other factors at their own means. No line is assumed."""
        found = []
        for factor in self._sample.factors:
            others = [
                f.terms - f.terms.mean(axis=0) for f in self._sample.factors if f is not factor
            ]
            if independent(factor.members, *others):
                terms = np.hstack([factor.members, *others])
                means = fit_runs(terms, self._runs, self._sample.patient)
                found.append((factor, means[: len(factor.levels)]))
        return found

    def curves(self) -> list[Row]:
        return [
            {"factor": factor.name, "level": level, "solver": solver}
            | {
                "mean": cell(means.value[step, index]),
                **interval_cells(means[step, index], self._sample.measure),
            }
            | {"n": int(factor.members[:, step].sum())}
            for factor, means in self._at_levels
            for step, level in enumerate(factor.levels)
            for index, solver in enumerate(self._names)
        ]

    def crossings(self) -> list[Row]:
        """The pairs of which each solver is the better one at some level of a factor."""
        return [row for factor, means in self._at_levels for row in self._crossings(factor, means)]

    def _crossings(self, factor: Factor, means: Estimates) -> Iterator[Row]:
        levels, is_higher = factor.levels, self._sample.measure.higher_is_better
        searches = math.comb(len(self._names), 2) * len(self._at_levels) * len(levels)
        for a, b in itertools.combinations(range(len(self._names)), 2):
            lead = means[:, a] - means[:, b]
            if not lead.value.min() < 0 < lead.value.max():
                continue
            # Both leads must hold, and were sought among all pairs, factors and levels.
            chances = searches * lead.p_two_sided() / 2
            p = np.maximum(chances[lead.value > 0].min(), chances[lead.value < 0].min())
            if not p < LEVEL:
                continue
            clear = chances < LEVEL
            first = int(np.where(clear, lead.value, 0).argmax())
            second = int(np.where(clear, lead.value, 0).argmin())
            if first > second:
                a, b, first, second = b, a, second, first
            gaps = means.value[:, a] - means.value[:, b]
            if not is_higher:
                a, b = b, a
            yield {
                "factor": factor.name,
                "a": self._names[a],
                "b": self._names[b],
                "at": None if factor.kinds else _zero(factor, gaps, first),
                "a_leads_at": levels[first],
                "a_leads_by": float(gaps[first]),
                "b_leads_at": levels[second],
                "b_leads_by": float(-gaps[second]),
                "p": float(p),
            }


def _zero(factor: Factor, gaps: NDArray, start: int) -> float:
    """Where the gap, positive at the level `start`, first changes sign; between levels, a line."""
    after = start + int((gaps[start:] < 0).argmax())
    pair = [after, after - 1]
    return float(
        factor.unscaled(np.interp(0, gaps[pair], factor.scaled(np.array(factor.levels)[pair])))
    )
