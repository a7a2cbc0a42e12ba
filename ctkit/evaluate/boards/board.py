"""Whole boards: made from scores, with tiers and intervals, or read as someone finished them."""

import itertools
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from ctkit.checks.window import CLINICAL_WINDOW, DEFAULT_WINDOW
from ctkit.errors import CtkitError, some
from ctkit.evaluate.boards.contest import Contest, Exclusion, make_contest
from ctkit.evaluate.boards.load import ScoreInput, inputs_of
from ctkit.evaluate.boards.patients import SolverResult
from ctkit.evaluate.boards.standings import (
    board_columns,
    in_order,
    invalid_row,
    mark_fronts,
    merit,
    score_column,
    standings,
)
from ctkit.evaluate.boards.variance import seed_notes, split_variance
from ctkit.evaluate.measures import HEADROOM, Measure, MetricChoice
from ctkit.evaluate.notes import Note, joined
from ctkit.evaluate.statistics.bootstrap import rank_intervals
from ctkit.evaluate.statistics.tiers import LEVELS, make_tiers, power_notes
from ctkit.files.history import Input
from ctkit.files.tables import Row

_FEW_TO_RESAMPLE = 10
_LARGE_GAIN = 0.05  # 50 HU in water
_LARGE_OFFSET = 0.01  # of the window


@dataclass
class Board:
    rows: list[Row]
    notes: list[Note]
    inputs: list[Input] = field(default_factory=list)
    contest: Contest | None = None
    """None for a finished board."""
    variance: list[Row] | None = None
    name: str = ""
    parts: Sequence[ScoreInput] = ()
    """What it was made of."""
    measure: Measure = HEADROOM

    @property
    def score_column(self) -> str:
        return score_column(self.measure)


def make_board(contest: Contest, seed: int = 0) -> Board:
    measure, notes = contest.measure, list(contest.notes)
    rows = standings(list(contest.results.values()), measure)
    ranked = [row for row in rows if row["status"] == "ranked"]
    n = max((row["n"] for row in rows), default=0)
    merits = {
        row["solver"]: measure.merit(contest.results[row["solver"]].defined(measure))
        for row in ranked
    }
    # One whose failure counts as infinitely bad comes last, and takes no test.
    values = {name: own for name, own in merits.items() if len(own) == n and np.isfinite(own).all()}
    ranked, results = (
        [row for row in ranked if row["solver"] in values],
        list(map(contest.results.__getitem__, values)),
    )
    if ranked and n > 1:
        tiers, intervals = make_tiers(values), rank_intervals(np.array([*values.values()]), seed)
        for row, (low, high) in zip(ranked, intervals, strict=True):
            row |= tiers.cells(row["solver"]) | {"rank_low": low, "rank_high": high}
            row["note"] = joined([row["note"], *tiers.remarks.get(row["solver"], {}).values()])
    if len(ranked) > 1:
        notes += power_notes(n, contest.unit)
        if 1 < n < _FEW_TO_RESAMPLE:
            notes.append(Note(f"rank intervals from {n} {contest.unit}s tend to be too narrow."))
    if variance := split_variance([each.runs_of(measure) for each in results]):
        notes += seed_notes(results, variance, measure)
    for row in rows:
        row["calibration"] = contest.calibration
        row["note"] = joined(
            [row["note"], _hidden_by_calibration(contest.results[row["solver"]], contest)]
        )
    rows += [invalid_row(*each, measure) for each in sorted(contest.invalid.items())]
    mark_fronts(rows, measure)
    return Board(rows, notes, contest.inputs, contest, variance, measure=measure)


def _hidden_by_calibration(result: SolverResult, contest: Contest) -> str:
    top = contest.settings.get("window", DEFAULT_WINDOW)[1]
    parts = {
        f"a gain of {result.gain:.3g}": abs(result.gain - 1) > _LARGE_GAIN,
        f"an offset of {result.offset:.2g} /mm": abs(result.offset) > _LARGE_OFFSET * top,
    }
    named = " and ".join(words for words, is_large in parts.items() if is_large)
    if not named or result.diagnosis:
        return ""
    bias = result.mean("bias_hu") if contest.settings.get("window") == [*CLINICAL_WINDOW] else None
    return f"calibration hides {named}" + (f", and a bias of {bias:+.0f} HU" if bias else "")


def make_boards(
    parts: Sequence[ScoreInput],
    compare: bool,
    exclude: Iterable[str],
    seed: int,
    choice: MetricChoice,
) -> list[Board]:
    """Several files make one board unless they are compared, and one file may hold several."""
    exclusion = Exclusion(exclude)
    if compare or len(inputs_of(parts)) == 1:
        boards = _separate_boards(parts, exclusion, seed, choice)
    else:
        boards = [replace(make_board(make_contest(parts, exclusion, choice), seed), parts=parts)]
    exclusion.check_all_used()
    if odd := [board for board in boards if board.measure != boards[0].measure]:
        raise CtkitError(
            f"{boards[0].name} goes by {boards[0].measure.name}, and {odd[0].name} by "
            f"{odd[0].measure.name}. Give a --metric that both have."
        )
    return boards


def _separate_boards(
    parts: Sequence[ScoreInput], exclusion: Exclusion, seed: int, choice: MetricChoice
) -> list[Board]:
    boards = [
        _finished(part, exclusion, choice)
        if part.finished
        else make_board(make_contest([part], exclusion, choice), seed)
        for part in parts
    ]
    for each, name, part in zip(boards, _names(parts), parts, strict=True):
        each.name, each.parts = name, [part]
    return boards


def _names(parts: Sequence[ScoreInput]) -> list[str]:
    """Where stems agree, as in a/scores.h5 and b/scores.h5, the paths tell the boards apart."""
    uses = Counter(part.board for part in parts)
    names = []
    for part in parts:
        longer = f"{part.source.name}:{part.board}" if part.named else part.source.name
        names.append(part.board if uses[part.board] == 1 else longer)
    return [
        f"{name} ({names[:index].count(name) + 1})" if name in names[:index] else name
        for index, name in enumerate(names)
    ]


def _finished(part: ScoreInput, exclusion: Exclusion, choice: MetricChoice) -> Board:
    left_out = exclusion.matches([row["solver"] for row in part.finished])
    if not (rows := [row for row in part.finished if row["solver"] not in left_out]):
        raise CtkitError(f"--exclude leaves no solver of {part.source.name}. Exclude fewer.")
    given = {row["solver"]: row["rank"] for row in rows if row["status"] == "ranked"}
    notes, stated = list(part.notes), rows[0]["ranked_by"]
    measure = (replace(choice, word=stated) if choice.name == "hr" else choice).measure()
    if is_other := measure.name != stated or measure is not HEADROOM:
        rows = [_for_another(row, measure, part.source.name) for row in rows]
    if is_other or None in given.values():
        rows = in_order(rows, partial(merit, measure=measure))
    else:
        # The published ranks were made before hr was rounded, so they break its ties.
        rows = in_order(
            rows, lambda r: (0, given[r["solver"]]) if r["solver"] in given else merit(r)
        )
        if not left_out:
            rows = [row | {"rank": given.get(row["solver"])} for row in rows]
        ranked = itertools.pairwise(rows[: len(given)])
        if odd := [b["solver"] for a, b in ranked if a["rank"] < b["rank"] and a["hr"] < b["hr"]]:
            text = (
                f"{part.source.name} ranks {some(odd)} below a solver with less headroom. The "
                "ranks are kept as the file gives them."
            )
            notes.append(Note(text, warning=True))
    if (
        left_out or measure.name != stated
    ):  # these depend on the other solvers, and cannot be made again without the cases
        rows = [row | dict.fromkeys([*LEVELS, "rank_low", "rank_high"]) for row in rows]
    mark_fronts(rows, measure)
    return Board(rows, notes, [part.source], measure=measure)


def _for_another(row: Row, measure: Measure, name: str) -> Row:
    """A finished board's row, for an order other than by headroom."""
    row = dict.fromkeys(board_columns(measure)) | row | {"ranked_by": measure.name}
    if row["status"] in ("dnf", "invalid"):
        return row
    if row[measure.name] is None:
        raise CtkitError(f"{name} has no {measure.name} for {row['solver']}. Fill it in.")
    if row[column := score_column(measure)] is None:
        row[column] = float(measure.compared(row[measure.name]))
    return row | {"status": "ranked"}
