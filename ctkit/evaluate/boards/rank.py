"""`rank`: the board, or several side by side."""

import contextlib
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from ctkit.caveats import Accept, checked
from ctkit.errors import CtkitError, UsageError, suggest
from ctkit.evaluate.boards.board import Board, make_boards
from ctkit.evaluate.boards.compare import Comparison, make_comparison
from ctkit.evaluate.boards.contest import Exclusion
from ctkit.evaluate.boards.load import inputs_of, read_parts
from ctkit.evaluate.boards.paper import PAPER, paper_table
from ctkit.evaluate.boards.standings import board_columns
from ctkit.evaluate.known_metrics import HEADROOM, Measure, MetricChoice
from ctkit.evaluate.notes import Note, tell
from ctkit.files.history import Step
from ctkit.files.streams import Location, Locations, as_list, check_output
from ctkit.files.tables import (
    CAVEAT_COLUMNS,
    COMPARISON_COLUMNS,
    VARIANCE_COLUMNS,
    Columns,
    Row,
    write_table,
)


class Tables(NamedTuple):
    rows: list[Row]
    places: list[Row]
    """The boards side by side, if `rows` are their correlations."""
    is_in_hu: bool


def methods(measure: Measure) -> str:
    order = "headroom, and then by SSIM" if measure is HEADROOM else measure.compared_title
    return (
        f"Solvers are ordered by mean {order}. The best solver not yet in a tier heads the next "
        "one, which takes every solver that the tests do not separate from it, at 5 % and at 1 %. "
        "A rank's 95 % interval holds the ranks that the tests leave open."
    )


@checked
def rank(
    scores: Locations,
    output: Location = None,
    *,
    exclude: Iterable[str] = (),
    seed: int = 0,
    compare: bool = False,
    table: str | None = None,
    metric: str = "hr",
    higher_is_better: bool | None = None,
    columns: Sequence[str] = (),
    against: str | None = None,
    accept: Accept = (),
) -> list[Row]:
    """A row for each solver, best first; with `compare`, a row for each pair of boards.

    `metric` is any column of numbers. `table` picks another table: "variance", "paper" with its
    `columns` and the solver to test `against`, or with `compare` "places". A file is written only
    if `output` is given.
    """
    choice = MetricChoice(metric, higher_is_better)
    if table == PAPER and not compare:
        return paper_table(scores, output, choice, columns, against, exclude).rows()
    if columns or against is not None:
        raise UsageError("only the table 'paper' takes --against, or columns from Python.")
    return rank_tables(
        scores, output, choice, exclude=exclude, seed=seed, compare=compare, table=table
    ).rows


def rank_tables(
    scores: Locations,
    output: Location,
    choice: MetricChoice,
    *,
    exclude: Iterable[str],
    seed: int,
    compare: bool,
    table: str | None,
) -> Tables:
    choices = ["correlations", "places"] if compare else ["board", "variance", PAPER]
    if (kind := table or choices[0]) not in choices:
        mode = "with" if compare else "without"
        raise UsageError(f"there is no table '{table}' {mode} --compare. {suggest(kind, choices)}")
    exclude = Exclusion(exclude).patterns
    if output is not None:
        check_output(output, as_list(scores), kind)
    with contextlib.ExitStack() as stack:
        parts = read_parts(scores, stack, choice)
        boards = make_boards(parts, compare, exclude, seed, choice)
        attributes: dict[str, Any] = {}
        places: list[Row] = []
        if compare:
            comparison = make_comparison(boards)
            tell(comparison.notes)
            columns, rows = _comparison_table(comparison, kind)
            places = comparison.side_by_side() if kind == "correlations" else []
        else:
            columns, rows = _board_table(boards, kind)
            attributes = boards[0].contest.settings if boards[0].contest else {}
        if output is not None:
            step = Step(
                "rank",
                inputs_of(parts),
                {"exclude": exclude, "table": kind, "metric": boards[0].measure.name},
                seed,
            )
            write_table(output, kind, step, columns, rows, attributes)
    return Tables(rows, places, all(part.is_in_hu for part in parts))


def _board_table(boards: Sequence[Board], kind: str) -> tuple[Columns, list[Row]]:
    several, rows = len(boards) > 1, list[Row]()
    for each in boards:
        tell(Note(f"{each.name}: " * several + note.text, note.warning) for note in each.notes)
        own = each.rows if kind == "board" else each.variance or []
        rows += [row | {"board": each.name} for row in own] if several else own
    if not rows:
        raise CtkitError(
            f"no ranked solver in {boards[0].inputs[0].name} has repeated runs, so there is no "
            "variance to split. Add runs with other seeds."
        )
    columns = board_columns(boards[0].measure) if kind == "board" else VARIANCE_COLUMNS
    # The caveats come last, so that the other columns keep their places.
    columns = {name: kind for name, kind in columns.items() if name not in CAVEAT_COLUMNS}
    columns = {**columns, **({"board": str} if several else {}), **CAVEAT_COLUMNS}
    return columns, [{name: row.get(name) for name in columns} for row in rows]


def _comparison_table(comparison: Comparison, kind: str) -> tuple[Columns, list[Row]]:
    if kind == "correlations":
        return COMPARISON_COLUMNS, comparison.rows
    places = comparison.side_by_side()
    texts = {"solver": str, "note": str, **CAVEAT_COLUMNS}
    return dict.fromkeys(places[0], float | None) | texts, places
