"""The usual table of a paper: mean ± SD of some metrics, the best marked, and paired tests."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ctkit.errors import CtkitError, UsageError
from ctkit.evaluate.boards.contest import Contest, open_contest
from ctkit.evaluate.boards.standings import standings
from ctkit.evaluate.boards.stattest import make_tests
from ctkit.evaluate.measures import Measure, MetricChoice, calibration_in_words, column_name
from ctkit.evaluate.notes import counted, tell
from ctkit.files.streams import Location, Locations
from ctkit.files.tables import Row

PAPER = "paper"

_USUAL = ("hr", "psnr", "ssim", "rmse_hu", "bias_hu")
_MARKS = ((0.001, "***"), (0.01, "**"), (0.05, "*"))
_MOST_DECIMALS = 8


@dataclass(frozen=True)
class MeanAndSd:
    mean: str
    sd: str
    is_best: bool
    mark: str


@dataclass(frozen=True)
class PaperTable:
    measures: list[Measure]
    lines: dict[str, list[MeanAndSd]]
    """By the solver's name, with a dagger if something is wrong with its entry."""
    caption: str

    def rows(self) -> list[Row]:
        return [
            {"solver": solver}
            | {
                measure.name: " ± ".join(filter(None, [cell.mean, cell.sd])) + cell.mark
                for measure, cell in zip(self.measures, cells, strict=True)
            }
            for solver, cells in self.lines.items()
        ]


def paper_table(
    scores: Locations,
    output: Location,
    choice: MetricChoice,
    columns: Sequence[str],
    against: str | None,
    exclude: Iterable[str],
) -> PaperTable:
    """The solvers are in the order of `choice`. Tests are against the leader unless told."""
    if output is not None:
        raise UsageError("the table 'paper' is text. Leave out -o, and save it with '>'.")
    with open_contest(scores, None, exclude, choice) as contest:
        tell(contest.notes)
    names = [name for name in map(column_name, columns) if name != "solver"]
    usual = [name for name in _USUAL if name in contest.metrics]
    names = list(dict.fromkeys(names or [contest.measure.name, *usual]))
    if lacking := [name for name in names if name not in contest.metrics]:
        raise CtkitError(
            f"{contest.inputs[0].name} has no metric {lacking[0]}. Give --columns some of "
            f"{', '.join(contest.metrics)}. A column of your own must be the --metric too."
        )
    order = [row["solver"] for row in standings(list(contest.results.values()), contest.measure)]
    measures = [contest.results[order[0]].measures[name] for name in names]
    reference = order[0] if against is None else against
    cells = [_column(replace(contest, measure=each), order, reference) for each in measures]
    flaws = _flaws(contest)
    labels = [solver + "†" * (solver in flaws) for solver in order]
    caption = _caption(contest, names, reference, against is None, flaws)
    return PaperTable(
        measures, dict(zip(labels, map(list, zip(*cells, strict=True)), strict=True)), caption
    )


def _column(contest: Contest, order: Sequence[str], reference: str) -> list[MeanAndSd]:
    measure = contest.measure
    tests = make_tests(contest, reference).rows if order[1:] else []
    marks = {
        test["b"]: next((mark for level, mark in _MARKS if test["p_holm"] < level), "")
        for test in tests
        if test["p_holm"] is not None
    }
    values = {solver: contest.results[solver].defined(measure) for solver in order}
    finite = {solver: own for solver, own in values.items() if own.size and np.isfinite(own).all()}
    merits = {
        solver: measure.merit(own).mean()
        for solver, own in finite.items()
        if contest.results[solver].finished
    }
    spreads = [own.std(ddof=1) for own in finite.values() if len(own) > 1 and np.ptp(own)]
    scale = np.median(spreads or [abs(own.mean()) / 10 for own in finite.values()] or 1) or 0.01
    decimals = 1 - math.floor(math.log10(scale))  # two digits of the usual SD

    def text(number: float) -> str:
        if decimals > _MOST_DECIMALS:
            return f"{number:.2e}"
        return f"{round(number, max(decimals, 0)) + 0.0:.{max(decimals, 0)}f}"

    return [
        MeanAndSd(
            text(own.mean()) if solver in finite else "–",
            text(own.std(ddof=1)) if solver in finite and len(own) > 1 else "",
            solver in merits and merits[solver] == max(merits.values()),
            marks.get(solver, ""),
        )
        for solver, own in values.items()
    ]


def _flaws(contest: Contest) -> dict[str, str]:
    found = {}
    for solver, result in contest.results.items():
        parts = {
            "did not finish": not result.finished,
            f"failed on {len(result.failed)}, which count as the worst": result.failed,
            f"saw {len(result.seen)} in training": result.seen,
        }
        if words := " and ".join(text for text, applies in parts.items() if applies):
            found[solver] = words
    return found


def _caption(
    contest: Contest, names: Sequence[str], reference: str, is_leader: bool, flaws: dict[str, str]
) -> str:
    measures = next(iter(contest.results.values())).measures
    words = calibration_in_words(names, contest.calibration, titled=True)
    sentences = [
        f"Mean ± SD over {counted(len(contest.units), contest.unit)}; the best is in bold.",
        words,
    ]
    sentences += [
        f"Solvers are compared by the {measures[name].compared_title}."
        for name in names
        if measures[name].ideal is not None
    ]
    if len(contest.results) > 1 and len(contest.units) > 1:
        sentences.append(
            f"Asterisks mark a difference from {reference}{', the leader,' * is_leader} in a "
            "two-sided paired t-test, after Holm's correction within the column: * p < 0.05, "
            "** p < 0.01, *** p < 0.001."
        )
    if any(len(result.runs) > 1 for result in contest.results.values()):
        sentences.append("Repeated runs were averaged first.")
    sentences += [f"† {solver} {words}." for solver, words in flaws.items()]
    return " ".join(filter(None, sentences))
