"""Finished boards from a CSV table or a workbook: a line for each solver."""

import math
from typing import get_args

from ctkit.errors import CtkitError
from ctkit.evaluate.cells import TRUTH, Block, blocks, check_header
from ctkit.evaluate.notes import Note
from ctkit.evaluate.sheets import Sheet
from ctkit.evaluate.wide_tables import UNITS
from ctkit.files.tables import BOARD_COLUMNS, Row, board_row

_STATUSES = {
    **dict.fromkeys(["", "ok"], ""),
    **dict.fromkeys(["dnf", "did_not_finish"], "dnf"),
    **{status: status for status in ["ranked", "below_floor", "invalid"]},
}


def is_board(sheet: Sheet) -> bool:
    return {"solver", "hr"} <= set(sheet.header) and not UNITS & set(sheet.header)


def read_board_sheet(sheet: Sheet) -> dict[str, list[Row]]:
    """The rows of each board, under "" if there is no column `board`. Ranks are as given."""
    check_header(sheet, [*BOARD_COLUMNS, "board"])
    boards: dict[str, dict[str, Row]] = {}
    for block in blocks(sheet):
        known = [name for name in sheet.header if name in {*BOARD_COLUMNS, "board"}]
        for index, cells in enumerate(zip(*(_column(block, name) for name in known), strict=True)):
            row = board_row(dict(zip(known, cells, strict=True)))
            board = boards.setdefault(row.pop("board", ""), {})
            if board.setdefault(row["solver"], row) is not row:
                raise block.error(
                    index,
                    f"{row['solver']} stands on the board a second time. For scores of single "
                    "cases add a column 'case', and for several boards a column 'board'.",
                )
            if row["status"] == "ranked" and row["hr"] is None:
                raise block.error(index, f"{row['solver']} is ranked without an hr. Fill it in.")
            row["status"] = row["status"] or _status(row, sheet)
            row["hr"] = row["hr"] and max(0.0, row["hr"])
    for board in boards.values():
        ranked = [row for row in board.values() if row["status"] == "ranked"]
        if 0 < len(lacking := [row for row in ranked if row["rank"] is None]) < len(ranked):
            raise CtkitError(
                f"{sheet.name} gives {lacking[0]['solver']} a headroom and no rank. Give every "
                "ranked solver one, or remove the column."
            )
    return {name: list(board.values()) for name, board in boards.items()}


def _column(block: Block, name: str) -> list:
    of_type = BOARD_COLUMNS.get(name, str)
    if name == "status":
        return block.words(name, _STATUSES).tolist()
    if of_type is str:
        return block.texts(name, required=name != "note").tolist()
    if (convert := get_args(of_type)[0]) is bool:
        return block.words(name, TRUTH | {"": None}).tolist()
    return [None if math.isnan(value) else convert(value) for value in block.numbers(name).tolist()]


def _status(row: Row, sheet: Sheet) -> str:
    if row["hr"] is None:
        sheet.notes.append(Note(f"{sheet.name}: {row['solver']} has no hr, and is listed as dnf."))
        return "dnf"
    return "ranked" if row["hr"] > 0 else "below_floor"
