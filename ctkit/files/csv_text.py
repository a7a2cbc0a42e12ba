"""Names in CSV: what would pass for a formula, a comment or padding stands behind an apostrophe."""

import re

_MISREAD = re.compile(r"'*[=+\-@#\s]")
_PADDED = re.compile(r"\s'*\Z")


def escaped_cell(text: str) -> str:
    before = "'" if _MISREAD.match(text) else ""
    after = "'" if _PADDED.search(text) else ""
    return before + text + after


def unescaped_cell(cell: str) -> str:
    cell = cell.removeprefix("'") if _MISREAD.match(cell) else cell
    return cell.removesuffix("'") if _PADDED.search(cell) else cell
