"""Reading a CSV file or a workbook as people save it."""

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from functools import partial

from ctkit.errors import CtkitError, some
from ctkit.evaluate.boards.headers import Line, ReadLines, Sheet, fit, from_header, from_index
from ctkit.evaluate.notes import Note
from ctkit.files.config import decoded
from ctkit.limits import MOST_BYTES_AT_ONCE

EXPECTED = "Give a scores file, or a CSV table with the columns solver, case (or patient) and hr."


def read_sheet(content: bytes, name: str) -> Sheet:
    read = _read_workbook if content.startswith(b"PK\x03\x04") else _read_text
    return read(content, name)


def _read_text(content: bytes, name: str) -> Sheet:
    if (reading := decoded(content)) is None:
        raise CtkitError(f"{name} is neither HDF5, .xlsx nor text. {EXPECTED} Save it as UTF-8.")
    text, encoding = reading
    # The header decides. csv.Sniffer goes by all lines, and fails on titles and on Excel's `sep=;`.
    readings: dict[str, ReadLines] = {x: partial(_lines, text, x, name) for x in ",;\t|"}
    sheet = max(_sheets(readings, name).values(), key=lambda sheet: fit(sheet.header))
    if encoding == "cp1252":
        sheet.notes.append(Note(f"{name} is not Unicode, and is read as Windows-1252."))
    return sheet


def _sheets(readings: dict[str, ReadLines], name: str) -> dict[str, Sheet]:
    """Those of the delimiters, or of the workbook's pages, that give a table with a header."""
    for find in (from_header, from_index):
        if found := {key: sheet for key, read in readings.items() if (sheet := find(read, name))}:
            return found
    raise CtkitError(
        f"{name} has no header line with a column 'solver' or 'case'. {EXPECTED} Separate its "
        "columns by commas, semicolons, tabs or bars."
    )


def _lines(text: str, delimiter: str, name: str) -> Iterator[Line]:
    pieces = (match[0] for match in re.finditer(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+", text))
    reader = csv.reader(pieces, delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            yield reader.line_num, cells
    except csv.Error as error:
        raise CtkitError(f"{name}, line {reader.line_num}: {error}. {EXPECTED}") from None


def _read_workbook(content: bytes, name: str) -> Sheet:
    try:
        with warnings.catch_warnings(action="ignore"):  # of styles, which do not matter here
            pages = _visible_pages(content, name)
    except CtkitError:
        raise
    except Exception as error:  # openpyxl raises all kinds on a damaged file
        raise CtkitError(
            f"{name} is not a whole .xlsx workbook ({error}). Save it again, as .xlsx or CSV."
        ) from None
    readings: dict[str, ReadLines] = {x: partial(enumerate, rows, 1) for x, rows in pages.items()}
    (title, sheet), *others = _sheets(readings, name).items()
    if others:
        left = some([f"'{other}'" for other, _ in others])
        sheet.notes.append(Note(f"{name}: only the sheet '{title}' is read, not {left}.", True))
    sheet.ragged = True
    return sheet


def _visible_pages(content: bytes, name: str) -> dict[str, list[list[str]]]:
    """The rows of each page, by its title. A cell that is merged downwards fills all its rows."""
    from openpyxl import load_workbook

    file = io.BytesIO(content)
    if sum(member.file_size for member in zipfile.ZipFile(file).infolist()) > MOST_BYTES_AT_ONCE:
        raise CtkitError(
            f"{name} unpacks to over {MOST_BYTES_AT_ONCE >> 30} GiB. Save fewer columns."
        )
    # Only a whole workbook knows its merged cells. Its rows are of no use, though: they hold every
    # empty cell up to the last formatted one, which may be billions.
    merged = {page.title: page.merged_cells.ranges for page in load_workbook(file).worksheets}
    pages = {}
    for page in load_workbook(file, read_only=True, data_only=True).worksheets:
        if page.sheet_state != "visible":
            continue
        page.reset_dimensions()  # some programs state them wrongly, which would hide rows
        rows = [["" if cell is None else str(cell) for cell in row] for row in page.values]
        for area in merged[page.title]:
            column = area.min_col - 1
            spanned = [row for row in rows[area.min_row - 1 : area.max_row] if column < len(row)]
            for row in spanned[1:]:
                row[column] = spanned[0][column]
        pages[page.title] = rows
    return pages
