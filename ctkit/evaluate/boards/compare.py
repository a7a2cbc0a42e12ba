"""Boards side by side: how alike their orders are, and who moved."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy
from numpy.typing import NDArray

from ctkit.errors import CtkitError, UsageError, some
from ctkit.evaluate.boards.board import Board
from ctkit.evaluate.notes import Note, counted, joined
from ctkit.files.tables import COMPARISON_COLUMNS, Row, caveat_cells

_MOVES_NAMED = 3
_SHUFFLES = 9999


@dataclass
class Comparison:
    rows: list[Row]
    """A row for each pair of boards."""
    places: list[Row]
    """For each solver ranked on the first board: its rank, score, status and move, by board."""
    notes: list[Note]
    column: str
    """The column that the boards are ordered by."""

    def side_by_side(self) -> list[Row]:
        rows = []
        for place in self.places:
            row = {"solver": place["solver"]}
            for index, name in enumerate(place["rank"]):
                row |= {
                    f"{name} rank": place["rank"][name],
                    f"{name} {self.column}": place["score"][name],
                }
                if index:
                    row[f"{name} move"] = place["move"][name]
            odd = [f"{own} on {name}" for name, own in place["status"].items() if own != "ranked"]
            rows.append(row | {"note": joined(odd)} | place["caveats"])
        return rows


def make_comparison(boards: Sequence[Board]) -> Comparison:
    """Only the solvers ranked on the first board take part."""
    if len(boards) < 2:
        raise UsageError(
            "--compare needs two boards. Name another file, or give a table with a column 'board'."
        )
    first = boards[0]
    if not (solvers := [row["solver"] for row in first.rows if row["status"] == "ranked"]):
        raise CtkitError(f"no solver is ranked on {first.name}. Name another board first.")
    notes = [
        Note(f"the comparison takes the {counted(len(solvers), 'solver')} ranked on {first.name}.")
    ]
    for board in boards:
        # What a board says of its tiers and intervals does not bear on the order.
        own = board.notes if board.contest is None else board.contest.notes
        own = [note for note in board.notes if note.warning or note in own]
        notes += [Note(f"{board.name}: {note.text}", note.warning) for note in own]
        if lacking := [solver for solver in solvers if solver not in _standing(board)]:
            text = (
                f"these solvers are absent, seen or invalid on {board.name}, and are left out of "
                f"the comparisons with that board: {some(lacking)}."
            )
            notes.append(Note(text, warning=True))
    rows = [_pair(a, b, solvers) for a, b in itertools.combinations(boards, 2)]
    places = [
        {"solver": name, "rank": {}, "score": {}, "status": {}, "move": {}, "caveats": {}}
        for name in solvers
    ]
    for board in boards:
        _add_places(places, first, board)
    return Comparison(rows, places, notes, first.score_column)


def _standing(board: Board) -> dict[str, float]:
    """Solvers at the floor and those that did not finish share the last places."""
    valid = [row for row in board.rows if row["status"] not in ("seen", "invalid")]
    return {row["solver"]: row["rank"] if row["status"] == "ranked" else math.inf for row in valid}


def _ranks(a: Board, b: Board, solvers: Sequence[str]) -> tuple[list[str], NDArray, NDArray]:
    """The solvers on both boards, and their ranks among each other; ties get their mean rank."""
    on_a, on_b = _standing(a), _standing(b)
    shared = [solver for solver in solvers if solver in on_a and solver in on_b]
    x, y = (scipy.stats.rankdata([own[solver] for solver in shared]) for own in (on_a, on_b))
    return shared, x, y


def _add_places(places: Sequence[Row], first: Board, board: Board) -> None:
    shared, x, y = _ranks(first, board, [place["solver"] for place in places])
    gains = (int(gain) if gain.is_integer() else gain for gain in (x - y).tolist())
    moves = dict(zip(shared, gains, strict=True))
    rows = {row["solver"]: row for row in board.rows}
    for place in places:
        row = rows.get(place["solver"], {"status": "absent"})
        for name, column in (("rank", "rank"), ("score", board.score_column), ("status", "status")):
            place[name][board.name] = row.get(column)
        place["move"][board.name] = moves.get(place["solver"])
        place["caveats"] = caveat_cells([place["caveats"], row])


def _pair(a: Board, b: Board, solvers: Sequence[str]) -> Row:
    shared, x, y = _ranks(a, b, solvers)
    row = dict.fromkeys(COMPARISON_COLUMNS) | {"a": a.name, "b": b.name, "n": len(shared)}
    row |= {"moved": _moved(shared, x - y, a, b), "note": ""}
    row |= caveat_cells(x for x in (*a.rows, *b.rows) if x["solver"] in shared)
    if len(shared) < 2:
        return row | {"note": f"{counted(len(shared), 'solver')} in common: no correlation"}
    for board, ranks in ((a, x), (b, y)):
        if not np.ptp(ranks):
            return row | {"note": f"all share one place on {board.name}: no correlation"}
    if len(shared) > 2:
        kendall, p_kendall = scipy.stats.kendalltau(x, y)
    else:
        kendall, p_kendall = (1 if x[0] == y[0] else -1), 1
    spearman, p_spearman = _spearman(x, y, a.seed)
    return row | {
        "spearman": spearman,
        "kendall": float(kendall),
        "p_spearman": p_spearman,
        "p_kendall": float(p_kendall),
        "note": "too few solvers for p to reach 0.05" if len(shared) < 5 else "",
    }


def _spearman(x: NDArray, y: NDArray, seed: int) -> tuple[float, float]:
    """The p-value comes from shuffling, since the usual t formula is too sure for few solvers."""
    x, y = x - x.mean(), y - y.mean()
    result = scipy.stats.permutation_test(
        (y,),
        lambda shuffled, axis: np.abs(shuffled @ x),
        permutation_type="pairings",
        vectorized=True,
        n_resamples=_SHUFFLES,
        batch=1000,
        alternative="greater",
        random_state=seed,
    )
    return float(x @ y / math.sqrt((x @ x) * (y @ y))), float(result.pvalue)


def _moved(solvers: Sequence[str], moves: NDArray, a: Board, b: Board) -> str:
    movers = [solvers[i] for i in np.argsort(-np.abs(moves), kind="stable") if moves[i]]
    before, after = ({r["solver"]: r["rank"] or r["status"] for r in each.rows} for each in (a, b))
    words = [f"{solver} {before[solver]} to {after[solver]}" for solver in movers]
    return some(words, _MOVES_NAMED) if movers else "nobody"
