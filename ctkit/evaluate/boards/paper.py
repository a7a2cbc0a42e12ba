"""The usual table of a paper: mean ± SD of some metrics, the best marked, and paired tests."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ctkit.errors import CtkitError, UsageError
from ctkit.evaluate.boards.contest import Contest, Exclusion, open_contest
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
    caption: str
    remarks: list[Row]
    """For each line, the cells that say what is wrong, in the columns where anything is."""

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
    exclude: Iterable[str],
) -> PaperTable:
    """The solvers are in the order of `choice`, or of the first column where that is headroom and
    not shown. Tests are against the leader unless told."""
    if output is not None:
        raise UsageError("the table 'paper' is text. Leave out -o, and save it with '>'.")
    titles = {column_name(title): title for title in columns if column_name(title) != "solver"}
    if titles and choice.name == "hr" and "hr" not in titles:
        choice = replace(choice, word=next(iter(titles.values())))
    exclude = Exclusion(exclude).patterns
    with open_contest(scores, exclude, choice) as contest:
        tell(contest.notes)
    usual = [*_USUAL, *(("rmse_hu", "bias_hu") if contest.is_in_hu else ())]
    usual = [contest.measure.name, *(name for name in usual if name in contest.metrics)]
    titles = titles or {name: name for name in usual}
    contests = [_by(title, contest, scores, exclude) for title in titles.values()]
    board = standings(list(contest.results.values()), contest.measure)
    order = [row["solver"] for row in board]
    measures = [each.measure for each in contests]
    reference = order[0] if against is None else against
    cells = [_column(each, order, reference) for each in contests]
    flaws = {solver: joined(dict.fromkeys(_flaws(solver, contests))) for solver in order}
    flaws = {solver: words for solver, words in flaws.items() if words}
    labels = [solver + "†" * (solver in flaws) for solver in order]
    caption = _caption(contest, measures, reference, against is None, flaws)
    caption = " ".join([caption, *caveats_in_words(board)])
    shown = ["status"] if any(row["status"] == "seen" for row in board) else []
    shown += [column for column in CAVEAT_COLUMNS if any(row[column] for row in board)]
    return PaperTable(
        measures,
        dict(zip(labels, map(list, zip(*cells, strict=True)), strict=True)),
        caption,
        [{column: row[column] for column in shown} for row in board],
    )


def _by(title: str, contest: Contest, scores: Locations, exclude: Sequence[str]) -> Contest:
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
        if contest.results[solver].finished and not contest.results[solver].seen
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


def _caption(
    contest: Contest,
    measures: Sequence[Measure],
    reference: str,
    is_leader: bool,
    flaws: dict[str, str],
) -> str:
    words = calibration_in_words([x.name for x in measures], contest.calibration, titled=True)
    sentences = [
        f"Mean ± SD over {counted(len(contest.units), contest.unit)}; the best is in bold.",
        words,
    ]
    sentences += [
        f"Comparisons go by each {contest.unit}'s {measure.compared_title}."
        for measure in measures
        if measure.ideal is not None
    ]
    tested = [solver for solver, result in contest.results.items() if not result.seen]
    if reference in tested and len(tested) > 1 and len(contest.units) > 1:
        sentences.append(
            f"Asterisks mark a difference from {reference}{', the leader,' * is_leader} in a "
            "two-sided paired t-test, after Holm's correction for all pairs within the column: "
            "* p < 0.05, ** p < 0.01, *** p < 0.001."
        )
    sentences.append(about_runs(contest))
    if contest.unit == "insert" and len(contest.cases) > len(contest.units):
        sentences.append("Each insert's value is its mean over several doses.")
    sentences += [f"† {solver} {words}." for solver, words in flaws.items()]
    if contest.invalid:
        sentences.append(f"Not shown, as they could not be scored: {', '.join(contest.invalid)}.")
    return " ".join(filter(None, sentences))
