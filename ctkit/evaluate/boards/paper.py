"""The usual table of a paper: mean ± SD of some metrics, the best marked, and paired tests."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ctkit.errors import CtkitError, UsageError
from ctkit.evaluate.boards.contest import Contest, open_contest
from ctkit.evaluate.boards.standings import hidden_by_the_floor, standings
from ctkit.evaluate.boards.stattest import about_runs, make_tests
from ctkit.evaluate.known_metrics import (
    Measure,
    MetricChoice,
    UnknownDirectionError,
    calibration_in_words,
    column_name,
)
from ctkit.evaluate.notes import caveats_in_words, counted, joined, tell
from ctkit.files.streams import Location, Locations, as_list, is_standard_stream
from ctkit.files.tables import CAVEAT_COLUMNS, Row

PAPER = "paper"

_USUAL = ("hr", "psnr", "ssim")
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
    heading: str
    explanation: str
    remarks: list[Row]
    """For each line, the cells that say what is wrong, in the columns where anything is."""

    def caption(self, is_best_bold: bool = False) -> str:
        ending = "; the best is in bold." if is_best_bold else "."
        return f"{self.heading}{ending} {self.explanation}".rstrip()

    def rows(self, with_remarks: bool = True) -> list[Row]:
        """The remarks stand in for the caption, where that cannot be printed."""
        return [
            {"solver": solver}
            | {
                measure.name: " ± ".join(filter(None, [cell.mean, cell.sd])) + cell.mark
                for measure, cell in zip(self.measures, cells, strict=True)
            }
            | (remarks if with_remarks else {})
            for (solver, cells), remarks in zip(self.lines.items(), self.remarks, strict=True)
        ]


def paper_table(
    scores: Locations,
    output: Location,
    choice: MetricChoice,
    columns: Sequence[str],
    against: str | None,
    exclude: Sequence[str],
) -> PaperTable:
    """The solvers are ordered by `choice`, and tested against the leader or `against`.

    If `choice` is headroom and `columns` leave that out, they are ordered by the first column.
    """
    if output is not None:
        raise UsageError("the table 'paper' is text. Leave out -o, and save it with '>'.")
    titles = {column_name(title): title for title in columns if column_name(title) != "solver"}
    if titles and choice.name == "hr" and "hr" not in titles:
        choice = replace(choice, word=next(iter(titles.values())))
    with open_contest(scores, exclude, choice) as contest:
        tell(contest.notes)
    if not titles:
        usual = (*_USUAL, "rmse_hu", "bias_hu") if contest.is_in_hu else _USUAL
        names = [contest.measure.name, *(name for name in usual if name in contest.metrics)]
        titles = {name: name for name in names}
    contests = [_contest_by(title, contest, scores, exclude) for title in titles.values()]
    board = standings(list(contest.results.values()), contest.measure)
    order = [row["solver"] for row in board]
    measures = [each.measure for each in contests]
    reference = order[0] if against is None else against
    cells = [_column(each, order, reference) for each in contests]
    flaws = {solver: joined(dict.fromkeys(_flaws(solver, contests))) for solver in order}
    flaws = {solver: words for solver, words in flaws.items() if words}
    labels = [f"{solver}†" if solver in flaws else solver for solver in order]
    sentences = _explanation(contest, measures, reference, against is None, flaws)
    shown = ["status"] if any(row["status"] == "seen" for row in board) else []
    shown += [column for column in CAVEAT_COLUMNS if any(row[column] for row in board)]
    return PaperTable(
        measures,
        dict(zip(labels, map(list, zip(*cells, strict=True)), strict=True)),
        f"Mean ± SD over {counted(len(contest.units), contest.unit)}",
        " ".join(filter(None, [*sentences, *caveats_in_words(board)])),
        [{column: row[column] for column in shown} for row in board],
    )


def _contest_by(title: str, contest: Contest, scores: Locations, exclude: Sequence[str]) -> Contest:
    """A contest holds only one column that ctkit does not know, so each other is read anew."""
    name, source = column_name(title), contest.inputs[0].name
    if name in contest.metrics:
        return replace(contest, measure=next(iter(contest.results.values())).measures[name])
    if any(is_standard_stream(x) or not Path(str(x)).is_file() for x in as_list(scores)):
        raise UsageError(f"a pipe cannot be read again for the column {name}. Name a file.")
    try:
        with open_contest(scores, exclude, MetricChoice(title)) as own:
            tell(note for note in own.notes if note.warning and note not in contest.notes)
    except UnknownDirectionError:
        raise UsageError(
            f"ctkit cannot tell which way {name} is better. Make it the --metric, and give "
            "--higher-is-better or --lower-is-better."
        ) from None
    if own.measure.name != name or own.results.keys() != contest.results.keys():
        raise CtkitError(f"{source} does not give {name} for every solver. Leave that column out.")
    return own


def _column(contest: Contest, order: Sequence[str], reference: str) -> list[MeanAndSd]:
    measure = contest.measure
    tests = make_tests(contest, reference).rows if len(order) > 1 else []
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
        if contest.results[solver].finished and not contest.results[solver].seen
    }
    decimals = _decimals(list(finite.values()))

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


def _decimals(values: Sequence[NDArray]) -> int:
    """Enough for two digits of the solvers' median SD, or for three of a mean if none varies."""
    scales = [own.std(ddof=1) for own in values if len(own) > 1 and np.ptp(own)]
    scales = scales or [abs(own.mean()) / 10 for own in values] or [1]
    return 1 - math.floor(math.log10(np.median(scales) or 0.01))


def _flaws(solver: str, contests: Sequence[Contest]) -> Iterator[str]:
    for contest in contests:
        result = contest.results[solver]
        if result.seen:
            met = counted(len(result.seen), contest.unit)
            yield f"has the status seen: it met {met} in training, and is not ranked or tested"
        if not result.finished:
            yield "did not finish"
        if result.failed:
            yield f"failed on {len(result.failed)}, which count as the worst"
        if hidden := hidden_by_the_floor(result, contest.measure):
            yield f"is {hidden}"


def _explanation(
    contest: Contest,
    measures: Sequence[Measure],
    reference: str,
    is_leader: bool,
    flaws: dict[str, str],
) -> list[str]:
    """The sentences of the caption after its first. Some may be empty."""
    sentences = [calibration_in_words([x.name for x in measures], contest.calibration, titled=True)]
    if window := contest.settings.get("clip_hu"):
        sentences.append(f"For PSNR, SSIM and the RMSE in HU, images were clipped to {window} HU.")
    sentences += [
        f"Comparisons go by each {contest.unit}'s {measure.compared_title}."
        for measure in measures
        if measure.ideal is not None
    ]
    tested = [solver for solver, result in contest.results.items() if not result.seen]
    if reference in tested and len(tested) > 1 and len(contest.units) > 1:
        whom = f"{reference}, the leader," if is_leader else reference
        sentences.append(
            f"Asterisks mark a difference from {whom} in a two-sided paired t-test, after Holm's "
            "correction for all pairs within the column: * p < 0.05, ** p < 0.01, *** p < 0.001."
        )
    sentences.append(about_runs(contest))
    if contest.unit == "insert" and len(contest.cases) > len(contest.units):
        sentences.append("Each insert's value is its mean over several doses.")
    sentences += [f"† {solver} {words}." for solver, words in flaws.items()]
    if contest.invalid:
        sentences.append(f"Not shown, as they could not be scored: {', '.join(contest.invalid)}.")
    return sentences
