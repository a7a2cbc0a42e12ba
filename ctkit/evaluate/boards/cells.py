"""The numbers and names in a table's cells, however they were typed."""

import math
import re
import sys
import unicodedata
from collections.abc import Iterable

from ctkit.errors import CtkitError
from ctkit.files.csv_text import unescaped_cell
from ctkit.files.pseudonyms import public_id

NO_VALUE = {"", "nan", "na", "n/a", "#n/a", "null", "none", "-", "--", "–", "—"}
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([,.'’\s])\d{3}(\1\d{3})*((?!\1)[.,]\d*)?")
_EITHER_WAY = re.compile(r"[+-]?[1-9]\d{0,2}([,.])\d{3}")
_POWERS = {"%": -2, "k": 3, "K": 3, "M": 6, "G": 9}
TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def decimal_mark(cells: Iterable[str]) -> str:
    """The point or the comma, whichever follows a leading 0 more often: there it is decimal."""
    return max(".,", key=re.findall(r"\b0([.,])\d", " ".join(cells)).count)


def read_number(cell: str, title: str, mark: str, suffixes: str = "%") -> float:
    if cell.lower() in NO_VALUE:
        return math.nan
    text, exponent = cell.replace("−", "-").partition("±")[0].strip(), ""
    if text.endswith(tuple(suffixes)):
        text, exponent = text[:-1].strip(), f"e{_POWERS[text[-1]]}"
    if either := _EITHER_WAY.fullmatch(text):
        if either[1] != mark:
            raise _ambiguous(cell, title, mark)
    elif grouped := _GROUPED.fullmatch(text):
        text = text.replace(grouped[1], "")
    try:
        return float(text.replace(",", ".") + exponent)
    except ValueError:
        raise CtkitError(f"{title} is '{cell}'. Write a plain number, such as 0.25.") from None


def read_count(cell: str, title: str, mark: str) -> float:
    text = cell.strip("=#") if title == "rank" else cell
    if either := _EITHER_WAY.fullmatch(text):
        if either[1] == mark:
            raise _ambiguous(cell, title, mark)
        text = text.replace(either[1], "")
    value = read_number(text, title, mark, "kKMG")
    if not math.isnan(value) and not (value.is_integer() and abs(value) < 2**53):
        raise CtkitError(f"{title} is {cell}. Give the count as a whole number.")
    return value


def _ambiguous(cell: str, title: str, mark: str) -> CtkitError:
    return CtkitError(
        f"{title} is '{cell}', in a table whose decimal mark is '{mark}'. Use the same decimal "
        "mark everywhere, write counts as whole numbers, and leave out thousands separators."
    )


def plain_text(cell: str) -> str:
    return sys.intern(unicodedata.normalize("NFC", public_id(unescaped_cell(cell))))
