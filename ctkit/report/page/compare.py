"""What the page says of several boards together."""

from collections.abc import Iterator, Sequence

from ctkit.evaluate.boards.board import Board
from ctkit.evaluate.boards.compare import make_comparison
from ctkit.report.figures.boards import rank_flow
from ctkit.report.html import Block, Callout, Chart, Column, Details, Table
from ctkit.report.page.board import remarks, score_format, solver_names
from ctkit.report.terminal import Row

_CORRELATION_COLUMNS = [
    Column("a", "board"),
    Column("b", "against"),
    Column("n", "solvers"),
    Column("spearman", "Spearman ρ", ".2f"),
    Column("p_spearman", "p", ".2g"),
    Column("kendall", "Kendall τ", ".2f"),
    Column("p_kendall", "p", ".2g"),
    Column("moved", "who moved"),
    *map(Column, ["note", "accepted", "warnings"]),
]


def across_boards(boards: Sequence[Board]) -> Iterator[Block]:
    if len(boards) > 1 and not any(row["rank"] for row in boards[0].rows):
        yield Callout(f"No solver is ranked on {boards[0].name}, so no ranks are compared.", True)
        return
    comparison = make_comparison(boards)
    yield Table(comparison.rows, _CORRELATION_COLUMNS, "Rank correlations between the boards.")
    # What a board says of itself stands in its own section.
    said = {f"{board.name}: {note.text}" for board in boards for note in board.notes}
    notes = [note for note in comparison.notes if note.text not in said]
    yield from remarks(notes, [n for board in boards for n in (board.name, *solver_names(board))])

    if leaders := [row["solver"] for board in boards for row in board.rows if row["rank"] == 1]:
        movers = [place["solver"] for place in sorted(comparison.places, key=_move, reverse=True)]
        yield Chart(
            "rank-flow",
            rank_flow({board.name: board.rows for board in boards}, [*leaders, *movers]),
            "The rank of each solver that any board ranks. Colour follows the boards' leaders, and "
            "then those that moved furthest. Below the ranks stand, in no order, solvers that are "
            "at the floor (headroom 0), did not finish (dnf), saw test patients, are invalid or "
            "are absent.",
        )
    columns = [Column("solver")]
    for index, board in enumerate(boards):
        columns.append(Column(f"rank {index}", f"rank, {board.name}"))
        columns.append(
            Column(f"score {index}", board.measure.compared_title, score_format(board.measure))
        )
    rows = [
        {"solver": place["solver"]}
        | {f"{k} {i}": place[k][b.name] for i, b in enumerate(boards) for k in ("rank", "score")}
        | place["caveats"]
        for place in comparison.places
    ]
    columns += map(Column, ["accepted", "warnings"])
    if rows:
        yield Details("The boards side by side", [Table(rows, columns)])


def _move(place: Row) -> float:
    return max(abs(move or 0) for move in place["move"].values())
