"""The lines of a table that hold scores, a block at a time. Each fault is named with its line."""

import contextlib
import functools
import itertools
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ctkit.errors import CtkitError, some
from ctkit.evaluate.boards.cells import NO_VALUE, decimal_mark, plain_text, read_count, read_number
from ctkit.evaluate.boards.headers import MOST_TITLE_LINES, Lines, Sheet
from ctkit.evaluate.boards.summaries import Sample, confirm_summary, is_a_name, statistic_named
from ctkit.evaluate.known_metrics import METRICS, column_name
from ctkit.evaluate.notes import Note
from ctkit.files.tables import BOARD_COLUMNS

_BLOCK_CELLS = 100_000
_RANGES = {name: (measure.low, measure.high) for name, measure in METRICS.items()}
_COUNTS = [name for name, of_type in BOARD_COLUMNS.items() if of_type == int | None]
_LABELS = {"solver", "case", "patient", "group", "run", "seed"}
_ANY = {*NO_VALUE, "all"}
_NEVER_SUMMARISED = {"", "index", "id", "unnamed:_0", "n", "rank", "params", "note", "notes"}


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
        cells, metric, values = self.cells(column), metric or str(column), None
        title = column if isinstance(column, str) else self.sheet.titles[column]
        if metric not in _COUNTS and self.mark == ".":
            with contextlib.suppress(ValueError):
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
    lines, mark, summaries = _filled_lines(sheet), None, None
    while block := list(itertools.islice(lines, max(1, _BLOCK_CELLS // len(sheet.header)))):
        if summaries is None and _labelled_lines(sheet, block):
            summaries = _WholeSheet(sheet).summary_lines()
        if block := [line for line in block if line[0] not in (summaries or ())]:
            mark = mark or decimal_mark(cell for _, cells in block for cell in cells)
            yield Block(sheet, block, mark)
    if mark is None:
        raise CtkitError(f"{sheet.name} has a header and no scores. Add a line for each solver.")


def summary_columns(sheet: Sheet, columns: Sequence[int], across: str) -> list[int]:
    """Those of a wide table's columns that summarise the others."""
    if labelled := [index for index in columns if _names_a_summary(sheet.titles[index], across)]:
        return _WholeSheet(sheet).summary_columns(labelled, columns)
    return []


def _names_a_summary(label: str, column: str) -> bool:
    # A solver may well be a median filter.
    return (column, column_name(label)) != ("solver", "median") and bool(statistic_named(label))


def _labelled_lines(sheet: Sheet, lines: Sequence[tuple[int, list[str]]]) -> dict[int, str]:
    """By their place in `lines`, the labels that name a statistic. No summary has a status."""
    status = sheet.header.index("status") if "status" in sheet.header else None
    found: dict[int, str] = {}
    for index, name in enumerate(sheet.header):
        labels = {cells[index] for _, cells in lines} if name in _LABELS else set()
        if labels := {label for label in labels if _names_a_summary(label, name)}:
            for place, (_, cells) in enumerate(lines):
                has_status = status is not None and cells[status].strip().lower() not in NO_VALUE
                if cells[index] in labels and not has_status:
                    found[place] = cells[index].strip()
    return found


class _WholeSheet:
    """A second reading, all at once, since a summary may stand anywhere among its numbers."""

    def __init__(self, sheet: Sheet) -> None:
        self.sheet, lines = sheet, list(_filled_lines(sheet.read_again()))
        self.line_numbers = [number for number, _ in lines]
        self.labelled = _labelled_lines(sheet, lines)
        self.cells = np.array([[cell.strip() for cell in cells] for _, cells in lines], object)
        self.is_ordinary = ~np.isin(np.arange(len(lines)), list(self.labelled))
        self.mark = decimal_mark(self.cells[:_BLOCK_CELLS].ravel())

    def numbers(self, columns: Sequence[int]) -> NDArray:
        """NaN for any cell that is no number. What follows one, as in 0.5 (0.1), is ignored."""

        @functools.cache
        def number(cell: str) -> float:
            with contextlib.suppress(CtkitError):
                return read_number(re.split(r"[(\[]|\+/?-", cell)[0].strip(), "", self.mark)
            return math.nan

        return np.vectorize(number, [float])(self.cells[:, columns])

    def summary_lines(self) -> set[int]:
        header = self.sheet.header
        keys = [index for index, name in enumerate(header) if name in {*_LABELS, "board", "metric"}]
        values = self.numbers(
            [
                index
                for index, name in enumerate(header)
                if index not in keys and name not in _NEVER_SUMMARISED and not statistic_named(name)
            ]
        )

        def samples(place: int) -> list[Sample]:
            peers = self.is_ordinary.copy()  # the lines that share this one's other labels
            for index in keys:
                cell = self.cells[place, index]
                if cell.lower() not in _ANY and not _names_a_summary(cell, header[index]):
                    peers &= self.cells[:, index] == cell
            return list(zip(values[place], values[peers].T, strict=True))

        names = {label for at, label in self.labelled.items() if is_a_name(label, samples(at))}
        self.is_ordinary[[at for at, label in self.labelled.items() if label in names]] = True
        found = {at: label for at, label in self.labelled.items() if label not in names}
        is_alone = len({label.lower() for label in found.values()}) == 1
        for at, label in found.items():
            place = f"{self.sheet.name}, line {self.line_numbers[at]}"
            confirm_summary(label, samples(at), place, is_alone)
        self._note(found.values())
        return {self.line_numbers[at] for at in found}

    def summary_columns(self, labelled: Sequence[int], columns: Sequence[int]) -> list[int]:
        values = self.numbers(range(len(self.sheet.titles)))[self.is_ordinary]
        titles = self.sheet.titles

        def samples(index: int, summaries: Sequence[int]) -> list[Sample]:
            others = [other for other in columns if other not in summaries]
            return list(zip(values[:, index], values[:, others], strict=True))

        found = [x for x in labelled if not is_a_name(titles[x], samples(x, labelled))]
        for index in found:
            place = f"{self.sheet.name}, in the header"
            confirm_summary(titles[index], samples(index, found), place, len(found) == 1)
        self._note(titles[index] for index in found)
        return found

    def _note(self, labels: Iterable[str]) -> None:
        if labels := list(dict.fromkeys(labels)):
            text = f"{self.sheet.name}: these summarise the rest, and are left out: {some(labels)}."
            self.sheet.notes.append(Note(text))


def _uncommented_lines(sheet: Sheet) -> Lines:
    lines = (line for line in sheet.lines if "".join(line[1]).strip().strip(" -:"))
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
        sheet.notes.append(Note(text, warning=True))


def _filled_lines(sheet: Sheet) -> Lines:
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
        # Tables joined with cat repeat the header.
        if cells[last].strip() != sheet.titles[last] or any(
            column_name(cell) != column_name(title)
            for cell, title in zip(cells, sheet.titles, strict=True)
        ):
            yield number, cells


def check_header(sheet: Sheet, known: Sequence[str]) -> None:
    if twice := [column for column in known if sheet.header.count(column) > 1]:
        raise CtkitError(f"{sheet.name} has the column {twice[0]} twice. Remove one.")
    if {"patient", "group"} <= set(sheet.header):
        raise CtkitError(f"{sheet.name} has both patient and group, which mean the same. Keep one.")
