"""A table that holds its cases under several conditions, such as doses, for `robustness`."""

from collections.abc import Sequence

import pandas as pd

from ctkit.errors import CtkitError, suggest
from ctkit.evaluate.boards.cells import decimal_mark, read_number
from ctkit.evaluate.boards.headers import Sheet
from ctkit.evaluate.known_metrics import column_name
from ctkit.files.per_case import RECORDED_FACTORS

FACTOR = "factor "
"""Before a factor's name, among the columns that were read."""


def factor_columns(sheet: Sheet, asked: Sequence[str], metric: str) -> list[str]:
    """The columns asked for, or else those that are named like ctkit's own factors."""
    names = list(map(column_name, asked)) or [x for x in RECORDED_FACTORS if x in sheet.header]
    if lacking := [name for name in names if name not in sheet.header]:
        raise CtkitError(
            f"{sheet.name} has no factor '{lacking[0]}'. {suggest(lacking[0], sheet.header)}"
        )
    if not (names := [name for name in names if name != metric]):
        raise CtkitError(
            f"{sheet.name} does not say under which conditions each case was scanned. Name such "
            "columns with --factor, or give the files that 'ctkit score -o' writes."
        )
    return names


def with_conditions(table: pd.DataFrame, factors: Sequence[str]) -> dict[str, dict[str, float]]:
    """Make each condition of a case a case of its own, and return the factors' values for those.

    A factor of words becomes `NAME=WORD`, which is 0 or 1, for each word.
    """
    if not factors:
        return {}
    cells = table[[FACTOR + name for name in factors]].astype(str)
    table["case"] = table["case"].astype(str) + " (" + cells.agg(", ".join, axis=1) + ")"
    found = {}
    for name in factors:
        words = dict(zip(table["case"], cells[FACTOR + name], strict=True))
        mark = decimal_mark(set(words.values()))
        try:
            found[name] = {case: read_number(word, name, mark) for case, word in words.items()}
        except CtkitError:
            for kind in sorted(set(words.values())):
                found[f"{name}={kind}"] = {case: float(own == kind) for case, own in words.items()}
    return found
