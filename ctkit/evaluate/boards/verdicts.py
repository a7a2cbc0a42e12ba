"""Who on a board can be tested, and what the tests say of each. Every table starts from here."""

import numpy as np

from ctkit.evaluate.boards.contest import Contest
from ctkit.evaluate.boards.standings import standings
from ctkit.evaluate.notes import SEEN, counted
from ctkit.evaluate.statistics.all_pairs import AllPairs
from ctkit.evaluate.statistics.tiers import Tiers, make_tiers, rank_intervals
from ctkit.files.tables import Row


class Verdicts:
    """The tests of a board, by its metric, on the `n` patients for which that is defined."""

    def __init__(self, contest: Contest) -> None:
        self.contest, measure, results = contest, contest.measure, contest.results
        scores = {solver: result.by_patient[measure.name] for solver, result in results.items()}
        defined = np.atleast_1d(~np.isnan(list(scores.values())).all(axis=0))
        self.n = int(defined.sum())
        self.values = {solver: measure.compared(own[defined]) for solver, own in scores.items()}
        self.untested = {solver: why for solver in results if (why := self._why_untested(solver))}
        """The reason, for each solver that takes no test."""
        tested = {name: own for name, own in self.values.items() if name not in self.untested}
        rows = standings([results[solver] for solver in tested], measure)
        self.ranked = [row["solver"] for row in rows if row["rank"]]
        """Those that have both a rank and tests, the best first."""

        self.pairs: AllPairs | None = None
        self.family, self.tiers = 0, Tiers()
        self._intervals: dict[str, tuple[int, int]] = {}
        if self.n < 2 or not tested:
            return
        runs = {
            solver: measure.compared(results[solver].by_run[measure.name][:, defined]).mean(axis=1)
            for solver in tested
        }
        self.pairs = AllPairs(tested, runs, {name for name in tested if results[name].is_trained})
        self.family = self.pairs.count
        if self.ranked:
            self.tiers = make_tiers(self.pairs, self.ranked, tested[self.ranked[0]].mean())
            intervals = rank_intervals(self.pairs, self.ranked)
            self._intervals = dict(zip(self.ranked, intervals, strict=True))

    def _why_untested(self, solver: str) -> str:
        metric, unit = self.contest.measure.name, self.contest.unit
        if seen := self.contest.results[solver].seen:
            return f"{solver} {SEEN}: it met {counted(len(seen), unit)} in training"
        if not self.n:
            return f"the {metric} of {solver} is unknown"
        for state, found in (("unknown", np.isnan), ("infinite", np.isinf)):
            if count := int(found(self.values[solver]).sum()):
                return f"the {metric} of {solver} is {state} on {counted(count, unit)}"
        return ""

    def place(self, solver: str) -> Row:
        """The cells of its tiers, and of its rank's interval."""
        low, high = self._intervals.get(solver, (None, None))
        return self.tiers.cells(solver) | {"rank_low": low, "rank_high": high}

    def is_of_one_run(self, solver: str) -> bool:
        """Whether it is tested, though nothing shows how another training would have ended."""
        result = self.contest.results[solver]
        is_tested = self.family > 0 and solver not in self.untested
        return is_tested and result.is_trained and len(result.runs) == 1
