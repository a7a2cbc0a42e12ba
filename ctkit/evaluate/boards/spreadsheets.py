"""Reading a CSV file or a workbook as people save it."""

import csv
import io
import itertools
import re
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from ctkit.errors import CtkitError, some
from ctkit.evaluate.boards.headers import Lines, Sheet, fit, from_header, from_index
from ctkit.evaluate.notes import Note
from ctkit.files.config import decoded
from ctkit.limits import MOST_BYTES_AT_ONCE

EXPECTED = "Give a scores file, or a CSV table with the columns solver, case (or patient) and hr."


def read_sheet(content: bytes, name: str) -> Sheet:
    read = _read_workbook if content.startswith(b"PK\x03\x04") else _read_text
    sheet = read(content, name)
    sheet.read_again = lambda: read(content, name)
    return sheet


def _read_text(content: bytes, name: str) -> Sheet:
    if (reading := decoded(content)) is None:
        raise CtkitError(f"{name} is neither HDF5, .xlsx nor text. {EXPECTED} Save it as UTF-8.")
    text, encoding = reading
    tried = [from_header(_lines(text, mark, name), name, strict=mark == " ") for mark in ",;\t| "]
    if not any(tried):
        tried = [from_index(_lines(text, mark, name), name) for mark in ",;\t"]
    if not (sheet := max(filter(None, tried), key=lambda each: fit(each.header), default=None)):
        raise _headless(name)
    if encoding == "cp1252":
        sheet.notes.append(Note(f"{name} is not Unicode, and is read as Windows-1252."))
    return sheet


def _headless(name: str) -> CtkitError:
    return CtkitError(f"{name} has no header line with a column 'solver' or 'case'. {EXPECTED}")


def _lines(text: str, delimiter: str, name: str) -> Lines:
    pieces = (match[0] for match in re.finditer(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+", text))
    reader = csv.reader(pieces, delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            yield reader.line_num, cells
    except csv.Error as error:
        raise CtkitError(f"{name}, line {reader.line_num}: {error}. {EXPECTED}") from None


def _read_workbook(content: bytes, name: str) -> Sheet:
    import openpyxl

    def guarded(action: Callable[[], Any]) -> Any:
        try:
            with warnings.catch_warnings(action="ignore"):  # of styles, which do not matter here
                return action()
        except Exception as error:  # openpyxl raises all kinds on a damaged file
            raise CtkitError(
                f"{name} is not a whole .xlsx workbook ({error}). Save it again, as .xlsx or CSV."
            ) from None

    def lines(page: Any) -> Lines:
        page.reset_dimensions()  # some programs state them wrongly, which would hide rows
        rows, merged = (
            enumerate(page.iter_rows(values_only=True), 1),
            guarded(lambda: _merged(page, content)),
        )
        above: dict[int, tuple[int, str]] = {}  # for a column: the last row, and the text
        while block := guarded(lambda: list(itertools.islice(rows, 1000))):
            for number, row in block:
                cells = ["" if cell is None else str(cell) for cell in row]
                for column, last in merged.get(number, ()):
                    above[column] = last, "".join(cells[column : column + 1])
                for column, (last, text) in above.items():
                    if number <= last and column < len(cells):
                        cells[column] = text
                yield number, cells

    members = guarded(lambda: zipfile.ZipFile(io.BytesIO(content)).infolist())
    if sum(member.file_size for member in members) > MOST_BYTES_AT_ONCE:
        raise CtkitError(
            f"{name} unpacks to over {MOST_BYTES_AT_ONCE >> 30} GiB. Save fewer columns."
        )
    book = guarded(lambda: openpyxl.load_workbook(io.BytesIO(content), True, data_only=True))
    pages = [page for page in book.worksheets if page.sheet_state == "visible"]
    for reader in (from_header, from_index):
        if found := {page.title: sheet for page in pages if (sheet := reader(lines(page), name))}:
            break
    else:
        raise _headless(name)
    (title, sheet), *others = found.items()
    if others:
        left = some([f"'{other}'" for other, _ in others])
        sheet.notes.append(Note(f"{name}: only the sheet '{title}' is read, not {left}.", True))
    sheet.ragged = True
    return sheet


def _merged(page: Any, content: bytes) -> dict[int, list[tuple[int, int]]]:
    """By their first row: the column, from 0, and the last row of cells that are merged downwards.

    openpyxl tells of them only if it holds every cell in memory.
    """
    from openpyxl.utils import range_boundaries

    xml, found = zipfile.ZipFile(io.BytesIO(content)).read(page._worksheet_path), defaultdict(list)
    for area in re.findall(rb"<(?:\w+:)?mergeCell\s+ref=.([A-Z]+\d+:[A-Z]+\d+)", xml):
        column, first, _, last = range_boundaries(area.decode())
        found[first].append((column - 1, last))
    return found
