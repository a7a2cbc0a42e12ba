"""From a sheet's cells to text, numbers and words. Each fault is named with its line."""

import contextlib
import itertools
import math
import re
import sys
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ctkit.errors import CtkitError, some
from ctkit.evaluate.measures import METRICS
from ctkit.evaluate.notes import Note
from ctkit.evaluate.numerals import decimal_mark, read_count, read_number
from ctkit.evaluate.score_table import first_true
from ctkit.evaluate.sheets import Sheet, spelled
from ctkit.files.tables import BOARD_COLUMNS

TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_BLOCK_CELLS = 100_000
_RANGES = {name: (measure.low, measure.high) for name, measure in METRICS.items()}
_COUNTS = [name for name, of_type in BOARD_COLUMNS.items() if of_type == int | None]
_SUMMARY = re.compile(
    r"(((grand|overall) )?(mean|average|avg|median|total)|overall|sum|sd|std( ?dev)?|stdev|min|max)"
    r"[.:]?",
    re.IGNORECASE,
)
_LABELS = {"solver", "case", "patient", "group", "run", "seed"}


class Block:
    """Some lines of a sheet, by column."""

    def __init__(self, sheet: Sheet, lines: Sequence[tuple[int, list[str]]], mark: str) -> None:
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
        if required and (row := first_true(values == "")) is not None:
            raise self.error(row, f"the {column} is empty. Fill it in, or remove the line.")
        return values

    def words(self, column: str, meanings: Mapping[str, Any], dtype: type = object) -> NDArray:
        def meaning(cell: str) -> Any:
            if (word := spelled(cell)) not in meanings:
                known = ", ".join(filter(None, meanings))
                raise CtkitError(f"{column} is '{cell}'. Use one of {known}, or rename the column.")
            return meanings[word]

        return self.converted(column, meaning, dtype)

    def numbers(self, column: str | int, figure: str | None = None) -> NDArray:
        """NaN where a cell is empty. `figure` is what the column holds, if not its name."""
        cells, figure, values = self.cells(column), figure or str(column), None
        title = column if isinstance(column, str) else self.sheet.titles[column]
        if figure not in _COUNTS and self.mark == ".":
            with contextlib.suppress(ValueError):
                values = np.array(cells, dtype=float)
        if values is None:
            read = read_count if figure in _COUNTS else read_number
            values = self.converted(column, lambda cell: read(cell, title, self.mark), float)
        low, high = _RANGES.get(figure, (-math.inf if figure == "value" else 0, math.inf))
        slack = 1e-6 if high == 1 else 0  # single precision can put a perfect SSIM just above 1
        if (row := first_true((values < low) | (values > high + slack))) is not None:
            raise self.error(
                row,
                f"{title} is {cells[row].strip()}, and {figure} must lie between {low:g} and "
                f"{high:g}. Check the column, and give fractions rather than percentages.",
            )
        return values


def plain_text(cell: str) -> str:
    # 'score --format csv' puts an apostrophe before text that a spreadsheet would run.
    return sys.intern(unicodedata.normalize("NFC", re.sub(r"^'(?=[=+\-@\t\r])", "", cell)))


def blocks(sheet: Sheet) -> Iterator[Block]:
    """The lines that hold scores. The first block settles the decimal mark."""
    lines, mark = _filled_lines(sheet), None
    while block := list(itertools.islice(lines, max(1, _BLOCK_CELLS // len(sheet.header)))):
        # A line of means, counted as one more patient, would make every test too sure.
        for index in (index for index, name in enumerate(sheet.header) if name in _LABELS):
            labels = dict.fromkeys(cells[index] for _, cells in block)
            if found := summaries(labels, sheet.header[index], sheet):
                block = [line for line in block if line[1][index] not in found]
        if block:
            mark = mark or decimal_mark(cell for _, cells in block for cell in cells)
            yield Block(sheet, block, mark)
    if mark is None:
        raise CtkitError(f"{sheet.name} has a header and no scores. Add a line for each solver.")


def summaries(words: Iterable[str], column: str, sheet: Sheet) -> list[str]:
    """The labels that mark a mean or a total, with a note that they are left out."""
    found = [word for word in words if _SUMMARY.fullmatch(word.strip())]
    # A solver may well be a median filter.
    found = [word for word in found if (column, spelled(word)) != ("solver", "median")]
    if found:
        sheet.notes.append(Note(f"{sheet.name}: left out as a summary: {some(found)}.", True))
    return found


def _filled_lines(sheet: Sheet) -> Iterator[tuple[int, list[str]]]:
    width = len(sheet.header)
    last = max(index for index, column in enumerate(sheet.header) if column)
    for number, cells in sheet.lines:
        if not "".join(cells).strip().strip(" -:") or (
            cells[0].startswith("#") and not any(cells[1:])
        ):
            continue
        if len(cells) != width:
            if "".join(cells[width:]).strip() or (len(cells) <= last and not sheet.ragged):
                raise CtkitError(
                    f"{sheet.name}, line {number}: there are {len(cells)} cells under a header of "
                    f"{width}. Give each column one cell, write decimals with a point, and remove "
                    "remarks below the table."
                )
            cells = (cells + [""] * width)[:width]
        # Tables joined with cat repeat the header.
        if cells[last].strip() != sheet.titles[last] or any(
            spelled(cell) != spelled(title) for cell, title in zip(cells, sheet.titles, strict=True)
        ):
            yield number, cells


def check_header(sheet: Sheet, known: Sequence[str]) -> None:
    if twice := [column for column in known if sheet.header.count(column) > 1]:
        raise CtkitError(f"{sheet.name} has the column {twice[0]} twice. Remove one.")
    if {"patient", "group"} <= set(sheet.header):
        raise CtkitError(f"{sheet.name} has both patient and group, which mean the same. Keep one.")
