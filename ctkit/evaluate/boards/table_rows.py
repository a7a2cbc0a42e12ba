"""The lines of a table that hold scores, a block at a time. Each fault is named with its line."""

import contextlib
import itertools
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ctkit.errors import CtkitError, some
from ctkit.evaluate.boards.cells import decimal_mark, plain_text, read_count, read_number
from ctkit.evaluate.boards.headers import MOST_TITLE_LINES, Line, Sheet
from ctkit.evaluate.boards.summaries import labelled_lines, summary_lines
from ctkit.evaluate.known_metrics import METRICS, column_name
from ctkit.evaluate.notes import Note
from ctkit.files.tables import BOARD_COLUMNS

_BLOCK_CELLS = 100_000
_RANGES = {name: (measure.low, measure.high) for name, measure in METRICS.items()}
_COUNTS = [name for name, of_type in BOARD_COLUMNS.items() if of_type == int | None]


class Block:
    """Some lines of a sheet, by column."""

    def __init__(self, sheet: Sheet, lines: Sequence[Line], mark: str) -> None:
        self.sheet, self.mark = sheet, mark
        self.lines = np.array([number for number, _ in lines])
        self.columns = list(zip(*(cells for _, cells in lines), strict=True))

    def error(self, row: int, cause: str) -> CtkitError:
        return CtkitError(f"{self.sheet.name}, line {self.lines[row]}: {cause}")

    def cells(self, column: str | int) -> Sequence[str]:
        return self.columns[self.sheet.header.index(column) if isinstance(column, str) else column]

    def converted(self, column: str | int, convert: Callable[[str], Any], dtype: type) -> NDArray:
        cells, meanings = self.cells(column), {}
        for cell in dict.fromkeys(cells):
            try:
                meanings[cell] = convert(cell.strip())
            except CtkitError as error:
                raise self.error(cells.index(cell), str(error)) from None
        return np.array(list(map(meanings.__getitem__, cells)), dtype=dtype)

    def texts(self, column: str, required: bool = False) -> NDArray:
        values = self.converted(column, plain_text, object)
        if required and (empty := values == "").any():
            raise self.error(
                empty.argmax(), f"the {column} is empty. Fill it in, or remove the line."
            )
        return values

    def words(self, column: str, meanings: Mapping[str, Any], dtype: type = object) -> NDArray:
        def meaning(cell: str) -> Any:
            if (word := column_name(cell)) not in meanings:
                known = ", ".join(filter(None, meanings))
                raise CtkitError(f"{column} is '{cell}'. Use one of {known}, or rename the column.")
            return meanings[word]

        return self.converted(column, meaning, dtype)

    def numbers(self, column: str | int, metric: str | None = None) -> NDArray:
        """NaN where a cell is empty. `metric` is what the column holds, if not its name."""
        cells, metric = self.cells(column), metric or str(column)
        title = column if isinstance(column, str) else self.sheet.titles[column]
        values = None
        if metric not in _COUNTS and self.mark == ".":
            with contextlib.suppress(ValueError):  # the quick way, for plain numbers
                values = np.array(cells, dtype=float)
        if values is None:
            read = read_count if metric in _COUNTS else read_number
            values = self.converted(column, lambda cell: read(cell, title, self.mark), float)
        low, high = _RANGES.get(metric, (-math.inf if metric == "value" else 0, math.inf))
        slack = 1e-6 if high == 1 else 0  # single precision can put a perfect SSIM just above 1
        if (outside := (values < low) | (values > high + slack)).any():
            row = int(outside.argmax())
            advice = ", and give fractions rather than percentages" if high == 1 else ""
            raise self.error(
                row,
                f"{title} is {cells[row].strip()}, and {metric} must lie between {low:g} and "
                f"{high:g}. Check the column{advice}.",
            )
        return values


def blocks(sheet: Sheet) -> Iterator[Block]:
    """The lines that hold scores. The first block settles the decimal mark."""
    lines, size = filled_lines(sheet), max(1, _BLOCK_CELLS // len(sheet.header))
    mark, summaries = "", set[int]()
    while block := list(itertools.islice(lines, size)):
        if not summaries and labelled_lines(sheet, block):
            # What a line summarises may stand anywhere, so the whole table is read for this.
            summaries = summary_lines(sheet, list(filled_lines(sheet)))
        if block := [line for line in block if line[0] not in summaries]:
            mark = mark or decimal_mark(cell for _, cells in block for cell in cells)
            yield Block(sheet, block, mark)
    if not mark:
        raise CtkitError(f"{sheet.name} has a header and no scores. Add a line for each solver.")


def _uncommented_lines(sheet: Sheet) -> Iterator[Line]:
    lines = sheet.lines_below_header()
    top = list(itertools.islice(lines, MOST_TITLE_LINES))
    firsts = [cells[0].strip() for _, cells in top if any(cells[1:])]
    is_numbered = all(re.match(r"#\s?\d+$", first) for first in firsts)  # as in #1, #2, #3
    left_out = []
    for number, cells in itertools.chain(top, lines):
        if not cells[0].lstrip().startswith("#") or (is_numbered and any(cells[1:])):
            yield number, cells
        elif any(cells[1:]) and cells[0].strip() != sheet.titles[0]:
            left_out.append(str(number))
    if left_out:
        text = (
            f"{sheet.name}: these lines start with #, and are left out: {some(left_out)}. If the # "
            "is part of a name, put an apostrophe before it."
        )
        if (note := Note(text, warning=True)) not in sheet.notes:
            sheet.notes.append(note)


def filled_lines(sheet: Sheet) -> Iterator[Line]:
    """The lines below the header, each with a cell for every column."""
    width = len(sheet.header)
    last = max(index for index, column in enumerate(sheet.header) if column)
    for number, cells in _uncommented_lines(sheet):
        if len(cells) != width:
            if "".join(cells[width:]).strip() or (len(cells) <= last and not sheet.ragged):
                raise CtkitError(
                    f"{sheet.name}, line {number}: there are {len(cells)} cells under a header of "
                    f"{width}. Give each column one cell, write decimals with a point, and remove "
                    "remarks below the table."
                )
            cells = (cells + [""] * width)[:width]
        # Tables joined with cat repeat the header. The first test is the quick one.
        is_header = cells[last].strip() == sheet.titles[last] and all(
            column_name(cell) == column_name(title)
            for cell, title in zip(cells, sheet.titles, strict=True)
        )
        if not is_header:
            yield number, cells


def check_header(sheet: Sheet, known: Sequence[str]) -> None:
    if twice := [column for column in known if sheet.header.count(column) > 1]:
        raise CtkitError(f"{sheet.name} has the column {twice[0]} twice. Remove one.")
    if {"patient", "group"} <= set(sheet.header):
        raise CtkitError(f"{sheet.name} has both patient and group, which mean the same. Keep one.")
