"""From a sheet's cells to text, numbers and words. Each fault is named with its line."""

import contextlib
import itertools
import math
import re
import sys
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ctkit.errors import CtkitError
from ctkit.evaluate.measures import METRICS
from ctkit.evaluate.score_table import first_true
from ctkit.evaluate.sheets import Sheet, spelled
from ctkit.files.tables import BOARD_COLUMNS

TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
NO_VALUE = {"", "nan", "na", "n/a", "#n/a", "null", "none", "-", "--", "–", "—"}
_BLOCK_CELLS = 100_000
_RANGES = {name: (measure.low, measure.high) for name, measure in METRICS.items()}
_COUNTS = [name for name, of_type in BOARD_COLUMNS.items() if of_type == int | None]
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([,.'’\s])\d{3}(\1\d{3})*")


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
            values = self.converted(column, lambda c: _number(c, title, figure, self.mark), float)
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
    """The lines that hold something. The first block settles the decimal mark."""
    lines, mark = _filled_lines(sheet), None
    while block := list(itertools.islice(lines, max(1, _BLOCK_CELLS // len(sheet.header)))):
        if mark is None:
            fractions = re.findall(r"\b0([.,])\d", " ".join(c for _, cs in block for c in cs))
            mark = max(".,", key=fractions.count)
        yield Block(sheet, block, mark)
    if mark is None:
        raise CtkitError(f"{sheet.name} has a header and no scores. Add a line for each solver.")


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


def _number(cell: str, title: str, figure: str, mark: str) -> float:
    if cell.lower() in NO_VALUE:
        return math.nan
    text, scale = cell.replace("−", "-").partition("±")[0].strip(), 1.0
    if text.endswith("%"):
        text, scale = text[:-1].strip(), 0.01
    elif figure == "params" and (match := re.fullmatch(r"([\d.,]+)\s*([kKMG])", text)):
        text, scale = match[1], {"K": 1e3, "M": 1e6, "G": 1e9}[match[2].upper()]
    elif figure == "rank":
        text = text.strip("=#.")
    grouped = _GROUPED.match(text)
    if grouped and grouped[0] == text and figure in _COUNTS and scale == 1:
        text = re.sub(r"[^\d+-]", "", text)  # a count has no decimals, so these part thousands
    elif grouped and re.fullmatch(r"[^.,]+[.,]\d{3}", text) and grouped[1] in ".,":
        if grouped[1] != mark:
            raise CtkitError(
                f"{title} is '{cell}', in a table whose decimal mark is '{mark}'. Write all "
                "numbers with one mark, and without separators of thousands."
            )
    elif grouped:
        text = text.replace(grouped[1], "")
    try:
        value = float(text.replace(",", ".") + ("e-2" if scale < 1 else "")) * max(scale, 1)
    except ValueError:
        raise CtkitError(f"{title} is '{cell}'. Write a plain number, such as 0.25.") from None
    if figure in _COUNTS:
        if not (abs(value) < 2**53 and abs(value - round(value)) < 1e-3):
            raise CtkitError(f"{title} is {cell}. Give the count as a whole number.")
        return round(value)
    return value


def check_header(sheet: Sheet, known: Sequence[str]) -> None:
    if twice := [column for column in known if sheet.header.count(column) > 1]:
        raise CtkitError(f"{sheet.name} has the column {twice[0]} twice. Remove one.")
    if {"patient", "group"} <= set(sheet.header):
        raise CtkitError(f"{sheet.name} has both patient and group, which mean the same. Keep one.")
