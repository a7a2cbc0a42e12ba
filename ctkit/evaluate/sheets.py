"""The cells of a CSV file or an Excel workbook, from its header line on."""

import csv
import io
import itertools
import re
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from ctkit.errors import CtkitError, some
from ctkit.evaluate.notes import Note
from ctkit.files.text import decoded

MOST_BYTES = 2 << 30
EXPECTED = "Give a scores file, or a CSV table with the columns solver, case (or patient) and hr."
_MOST_TITLE_LINES = 100
# Other words for a column, which count only where the table lacks ctkit's own.
_ALIASES = {
    "solver": ["solvers", "solver_name", "method", "algorithm", "model", "team"],
    "case": ["case_id", "slice", "image"],
    "patient": ["patient_id", "group_id", "subject"],
    "hr": ["headroom"],
    "psnr": ["psnr_(db)", "psnr_[db]", "psnr_db"],
    "params": ["parameter_count"],
    "seconds": ["time_(s)", "time_[s]", "time_s"],
    "recipe": ["settings", "setting", "config"],
}

Lines = Iterator[tuple[int, list[str]]]


@dataclass
class Sheet:
    name: str
    titles: list[str]
    """The header as it was typed."""
    header: list[str]
    """The header in ctkit's spelling."""
    lines: Lines
    ragged: bool = False
    """Whether a line may leave out its empty last cells, as a workbook's do."""
    notes: list[Note] = field(default_factory=list)


def read_sheet(content: bytes, name: str) -> Sheet:
    if content.startswith(b"PK\x03\x04"):
        return _read_workbook(content, name)
    if (reading := decoded(content)) is None:
        raise CtkitError(f"{name} is neither HDF5, .xlsx nor text. {EXPECTED} Save it as UTF-8.")
    text, encoding = reading
    tried = [_from_header(_lines(text, mark, name), name, strict=mark == " ") for mark in ",;\t| "]
    if not (sheet := max(filter(None, tried), key=lambda each: _fit(each.header), default=None)):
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


def spelled(title: str) -> str:
    return re.sub(r"[\s-]+", "_", title.strip("\ufeff\u200b# \t\xa0").lower())


def _names(titles: Iterable[str]) -> list[str]:
    header = list(map(spelled, titles))
    for column, others in _ALIASES.items():
        if column not in header and (found := [word for word in others if word in header]):
            header[header.index(found[0])] = column
    return header


def _fit(header: list[str]) -> tuple[int, int]:
    """How much a line looks like the header. A title above it may name a key column too."""
    words = set(header) - {""}
    keys = len({"solver", "case", "patient", "group"} & words) if len(words) > 1 else 0
    return keys and keys + ("hr" in words), len(words)


def _from_header(lines: Lines, name: str, strict: bool = False) -> Sheet | None:
    """`strict` is for cells parted by spaces, where any sentence would pass for a header."""
    top = list(itertools.islice(lines, _MOST_TITLE_LINES))
    headers = [_names(cells) for _, cells in top]
    best = max(range(len(top)), key=lambda index: _fit(headers[index]), default=None)
    if best is None or not _fit(header := headers[best])[0]:
        return None
    if strict and (header[0] != "solver" or "hr" not in header):
        return None
    titles = [cell.strip() for cell in top[best][1]]
    return Sheet(name, titles, header, itertools.chain(top[best + 1 :], lines))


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
        rows = enumerate(page.iter_rows(values_only=True), 1)
        while block := guarded(lambda: list(itertools.islice(rows, 1000))):
            for number, row in block:
                yield number, ["" if cell is None else str(cell) for cell in row]

    members = guarded(lambda: zipfile.ZipFile(io.BytesIO(content)).infolist())
    if sum(member.file_size for member in members) > MOST_BYTES:
        raise CtkitError(f"{name} unpacks to over {MOST_BYTES >> 30} GiB. Save fewer columns.")
    book = guarded(lambda: openpyxl.load_workbook(io.BytesIO(content), True, data_only=True))
    pages = [page for page in book.worksheets if page.sheet_state == "visible"]
    found = {page.title: sheet for page in pages if (sheet := _from_header(lines(page), name))}
    if not found:
        raise _headless(name)
    (title, sheet), *others = found.items()
    if others:
        left = some([f"'{other}'" for other, _ in others])
        sheet.notes.append(Note(f"{name}: only the sheet '{title}' is read, not {left}.", True))
    sheet.ragged = True
    return sheet
