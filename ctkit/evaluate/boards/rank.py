"""`rank`: the board, or several side by side."""

import contextlib
from collections.abc import Iterable, Sequence
from typing import Any

from ctkit.caveats import Accept, checked
from ctkit.errors import CtkitError, UsageError, suggest
from ctkit.evaluate.boards.board import Board, make_boards
from ctkit.evaluate.boards.compare import Comparison, make_comparison
from ctkit.evaluate.boards.contest import Exclusion
from ctkit.evaluate.boards.load import inputs_of, read_parts
from ctkit.evaluate.boards.paper import PAPER, paper_table
from ctkit.evaluate.boards.standings import board_columns
from ctkit.evaluate.measures import HEADROOM, Measure, MetricChoice
from ctkit.evaluate.notes import Note, tell
from ctkit.evaluate.statistics.bootstrap import RESAMPLES
from ctkit.files.history import Step
from ctkit.files.streams import Location, Locations
from ctkit.files.tables import (
    COMPARISON_COLUMNS,
    VARIANCE_COLUMNS,
    Columns,
    Row,
    write_table,
)


def methods(measure: Measure) -> str:
    order = "headroom, and then by SSIM" if measure is HEADROOM else measure.compared_title
    return (
        f"Solvers are ordered by mean {order}. The best solver not yet in a tier heads the next "
        "one, which takes every solver that a two-sided paired t-test without correction does not "
        "separate from it, at 5 % and at 1 %. Rank intervals hold the central 95 % of "
        f"{RESAMPLES} bootstrap resamples of the patients, or of the cases where there are none."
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
    )[0]


def rank_tables(
    scores: Locations,
    output: Location,
    choice: MetricChoice,
    *,
    exclude: Iterable[str],
    seed: int,
    compare: bool,
    table: str | None,
) -> list[list[Row]]:
    """The table asked for, and after the correlations the boards side by side."""
    choices = ["correlations", "places"] if compare else ["board", "variance", PAPER]
    if (kind := table or choices[0]) not in choices:
        mode = "with" if compare else "without"
        raise UsageError(f"there is no table '{table}' {mode} --compare. {suggest(kind, choices)}")
    exclude = Exclusion(exclude).patterns
    with contextlib.ExitStack() as stack:
        parts = read_parts(scores, output, stack, choice)
        boards = make_boards(parts, compare, exclude, seed, choice)
        attributes: dict[str, Any] = {}
        if compare:
            comparison = make_comparison(boards)
            tell(comparison.notes)
            columns, tables = _comparison_tables(comparison, kind)
        else:
            columns, tables = _board_tables(boards, kind)
            attributes = boards[0].contest.settings if boards[0].contest else {}
        if output is not None:
            step = Step(
                "rank",
                inputs_of(parts),
                {"exclude": exclude, "table": kind, "metric": boards[0].measure.name},
                seed,
            )
            write_table(output, kind, step, columns, tables[0], attributes)
    return tables


def _board_tables(boards: Sequence[Board], kind: str) -> tuple[Columns, list[list[Row]]]:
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
    return {**columns, **({"board": str} if several else {})}, [rows]


def _comparison_tables(comparison: Comparison, kind: str) -> tuple[Columns, list[list[Row]]]:
    places = comparison.side_by_side()
    if kind == "correlations":
        return COMPARISON_COLUMNS, [comparison.rows, places]
    return dict.fromkeys(places[0], float | None) | {"solver": str, "note": str}, [places]
