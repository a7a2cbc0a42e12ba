"""Names in CSV: what would pass for a formula, a comment or padding stands behind an apostrophe."""

import re

_MISREAD = re.compile(r"'*[=+\-@#\s]")
_PADDED = re.compile(r"\s'*\Z")


def escaped_cell(text: str) -> str:
    return "'" * bool(_MISREAD.match(text)) + text + "'" * bool(_PADDED.search(text))


def unescaped_cell(cell: str) -> str:
    cell = cell.removeprefix("'") if _MISREAD.match(cell) else cell
    return cell.removesuffix("'") if _PADDED.search(cell) else cell
