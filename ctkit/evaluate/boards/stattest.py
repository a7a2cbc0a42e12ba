"""`stattest`: solvers against each other, paired by patient."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ctkit.caveats import Accept, checked
from ctkit.errors import CtkitError, UsageError, some, suggest
from ctkit.evaluate.boards.contest import Contest, Exclusion, open_contest
from ctkit.evaluate.boards.patients import SolverResult
from ctkit.evaluate.boards.standings import standings
from ctkit.evaluate.boards.variance import seed_spread
from ctkit.evaluate.measures import METRICS, MetricChoice, calibration_in_words
from ctkit.evaluate.notes import Note, counted, joined, tell
from ctkit.evaluate.statistics.paired import (
    EXACT_UP_TO,
    FIGURES,
    holm,
    is_separated,
    paired_test,
    size_of,
    without_rounding,
)
from ctkit.evaluate.statistics.tiers import LEVELS, Tiers, is_far, make_tiers, percent, power_notes
from ctkit.files.history import Step
from ctkit.files.streams import Location, Locations
from ctkit.files.tables import TESTS_COLUMNS, Row, write_table

METHODS = (
    "Tests are two-sided, and paired by patient, or by case where there are no patients. Each pair "
    "has the mean difference with its 95 % t interval, Cohen's dz, the paired t-test, and "
    "Wilcoxon's signed-rank test, which drops zeros, gives ties their mean rank, and is exact for "
    f"up to {EXACT_UP_TO} differences. Holm's correction is made over all pairs tested."
)


@dataclass
class Tests:
    __test__ = False  # which pytest would otherwise collect

    rows: list[Row]
    notes: list[Note]


@checked
def stattest(
    scores: Locations,
    output: Location = None,
    *,
    metric: str = "hr",
    against: str | None = None,
    all_pairs: bool = False,
    exclude: Iterable[str] = (),
    higher_is_better: bool | None = None,
    accept: Accept = (),
) -> list[Row]:
    """A row for each pair of solvers. A `tests` file is written only if `output` is given."""
    choice, exclude = MetricChoice(metric, higher_is_better), Exclusion(exclude).patterns
    if all_pairs and against is not None:
        raise UsageError("--against and --all-pairs both choose the pairs. Leave one out.")
    with open_contest(scores, output, exclude, choice) as contest:
        metric = contest.measure.name
        tell(contest.notes)
        tests = make_tests(contest, against, all_pairs)
        tell(tests.notes)
        if output is not None:
            asked = {"metric": metric, "against": against, "all_pairs": all_pairs}
            step = Step("stattest", contest.inputs, asked | {"exclude": exclude})
            attributes = contest.settings | {"metric": metric}
            write_table(output, "tests", step, TESTS_COLUMNS, tests.rows, attributes)
    return tests.rows


def make_tests(contest: Contest, against: str | None = None, all_pairs: bool = False) -> Tests:
    _check(contest, against)
    sample, notes = _Sample(contest), []
    if all_pairs:
        pairs = list(itertools.combinations(sample.order, 2))
    else:
        a = sample.order[0] if against is None else against
        pairs = [(a, b) for b in sample.order if b != a]
        if against is None and not sample.ranked:
            notes.append(Note(f"no solver is ranked, so the others are tested against {a}.", True))
    rows, tiers = [sample.compare(a, b) for a, b in pairs], sample.tiers()
    for raw, adjusted in (("p_t", "p_holm"), ("p_wilcoxon", "p_wilcoxon_holm")):
        for row, p in zip(rows, holm([row[raw] for row in rows]), strict=True):
            row[adjusted] = p
    rows = [{name: (row | tiers.cells(row["b"]))[name] for name in TESTS_COLUMNS} for row in rows]
    return Tests(rows, [*notes, *_notes(sample, tiers, len(rows))])


def _check(contest: Contest, against: str | None) -> None:
    name = contest.inputs[0].name
    if len(contest.results) < 2:
        raise CtkitError(
            f"{name} holds one valid solver, {next(iter(contest.results))}, and a test needs two. "
            "Score another beside it, such as fbp."
        )
    if against in contest.invalid:
        raise CtkitError(f"{against} is invalid, and has no scores. Give --against another solver.")
    if against is not None and against not in contest.results:
        raise CtkitError(f"{name} has no solver '{against}'. {suggest(against, contest.results)}")


class _Sample:
    """Each solver's values of one metric, on the patients for which the metric is defined."""

    def __init__(self, contest: Contest) -> None:
        self.contest, self.measure = contest, contest.measure
        self.metric = metric = contest.measure.name
        figures = {name: result.figures[metric] for name, result in contest.results.items()}
        defined = ~np.isnan(list(figures.values())).all(axis=0)
        self.values = {name: self.measure.compared(own[defined]) for name, own in figures.items()}
        self.n, self.sign = int(defined.sum()), 1 if self.measure.higher_is_better else -1
        if "hr" in contest.metrics and metric in METRICS:
            rows = standings(list(contest.results.values()))
            self.order = [row["solver"] for row in rows]
            self.ranked = [row["solver"] for row in rows if row["rank"]]
        else:
            self.order = self.ranked = self._best_first(sorted(self.values))

    def _best_first(self, solvers: Sequence[str]) -> list[str]:
        def shortfall(solver: str) -> float:
            with np.errstate(invalid="ignore"):
                mean = -self.sign * self.values[solver].mean()
            return float(np.nan_to_num(mean, nan=np.inf))

        return sorted(solvers, key=shortfall)

    def tiers(self) -> Tiers:
        order = self.ranked if self.metric == "hr" else self._best_first(self.ranked)
        return make_tiers({s: self.values[s] for s in order if np.isfinite(self.values[s]).all()})

    def compare(self, a: str, b: str) -> Row:
        results = self.contest.results[a], self.contest.results[b]
        caveats = [text for result in results for text in _caveats(result, self.metric)]
        if gaps := [text for solver in (a, b) for text in self._gaps(solver)]:
            row: Row = dict.fromkeys(FIGURES) | {"n": self.n, "verdict": "no test"}
            return row | {"a": a, "b": b, "note": joined([*gaps, *caveats])}
        row = paired_test(self.values[a], self.values[b], self.contest.unit)
        remarks = [row["note"], *self._remarks(row, self.values[a], self.values[b]), *caveats]
        if any(result.failed for result in results):
            # Zeros widen the spread, so failing can raise a p-value even as it lowers the mean.
            remarks.append("a high p is then no sign of a tie")
        if seed_spread(*results, self.measure):
            remarks.append("seeds outweigh the gap")
        return row | {"a": a, "b": b, "verdict": self._verdict(row), "note": joined(remarks)}

    def _gaps(self, solver: str) -> Iterator[str]:
        for state, found in (("unknown", np.isnan), ("infinite", np.isinf)):
            if count := int(found(self.values[solver]).sum()):
                units = counted(count, self.contest.unit)
                yield f"the {self.metric} of {solver} is {state} on {units}"

    def _remarks(self, test: Row, a: NDArray, b: NDArray) -> Iterator[str]:
        if test["p_t"] is None:
            return
        if not is_separated(test, 0.05) and is_far(test["mean_diff"], a):
            yield f"not separated, though {abs(test['mean_diff']):.3g} apart"
        if 0 < (unequal := np.count_nonzero(without_rounding(a - b, size_of(a, b)))) < 6 <= self.n:
            yield f"only {unequal} differ: too few for Wilcoxon's test to reach 5 %"

    def _verdict(self, test: Row) -> str:
        if test["n"] == 1:
            return "no test"
        better = "a" if self.sign * test["mean_diff"] > 0 else "b"
        if test["p_t"] is None:
            return f"{better} better throughout"
        passed = [level for level in LEVELS.values() if is_separated(test, level)]
        return f"{better} better at {percent(min(passed))}" if passed else "not separated"


def _caveats(result: SolverResult, metric: str) -> list[str]:
    counts_as = "0" if metric == "hr" else "the worst"
    caveats = {
        f"saw {len(result.seen)} in training": result.seen,
        "did not finish": not result.finished,
        f"failed on {len(result.failed)}, counted as {counts_as}": result.failed,
    }
    return [f"{result.solver} {text}" for text, applies in caveats.items() if applies]


def _notes(sample: _Sample, tiers: Tiers, pairs: int) -> Iterator[Note]:
    n, unit, measure = sample.n, sample.contest.unit, sample.measure
    if sample.metric != "hr":
        what = (
            sample.metric
            if measure.ideal is None
            else f"the distance of {sample.metric} from {measure.ideal:g}"
        )
        better = "higher" if measure.higher_is_better else "lower"
        yield Note(f"differences are a minus b in {what}, where {better} is better.")
    if words := calibration_in_words([sample.metric], sample.contest.calibration):
        yield Note(words[0].lower() + words[1:])
    if undefined := len(sample.contest.units) - n:
        yield Note(
            f"the tests leave out {counted(undefined, unit)} on which no solver has a value of "
            f"{sample.metric}."
        )
    yield from power_notes(n, unit)
    if n > 1 and (least := 2.0 ** (1 - n)) >= 0.01:
        yield Note(
            f"with only {counted(n, unit)}, Wilcoxon's p cannot fall below {least:g}, so that test "
            f"cannot show a difference at the {percent(0.05 if least >= 0.05 else 0.01)} level."
        )
    if n > 1 and least < 0.05 <= least * pairs:
        yield Note(f"after Holm's correction for {pairs} pairs, Wilcoxon's p cannot reach 5 %.")
    if n > EXACT_UP_TO:
        yield Note(
            f"where two solvers differ on more than {EXACT_UP_TO} {unit}s, Wilcoxon's p comes from "
            "the normal approximation."
        )
    for name, column in tiers.columns.items():
        head, *others = (solver for solver, tier in column.items() if tier == 1)
        if others:
            yield Note(
                f"{head} is the best in {sample.metric}, but at the {percent(LEVELS[name])} level "
                f"it is not separated from {some(others, 10)}. They share the top tier."
            )
