"""Scores from a CSV table or a workbook, long or wide."""

import itertools
import re
import unicodedata

import numpy as np
from numpy.typing import NDArray

from ctkit.errors import CtkitError
from ctkit.evaluate.cells import TRUTH, Block, blocks, check_header
from ctkit.evaluate.failures import FAILURES, GROUP_FAILED
from ctkit.evaluate.numerals import NO_VALUE
from ctkit.evaluate.score_table import (
    DEFAULTS,
    FLAGS,
    NUMBERS,
    RUN_LABELS,
    TEXTS,
    Table,
    completed,
    distinct,
    first_alike,
    first_true,
    rows_of,
    stacked,
    taken,
)
from ctkit.evaluate.sheets import EXPECTED, Sheet
from ctkit.evaluate.wide_tables import UNITS, melted, pivoted, value_columns

_STATUSES = {
    **dict.fromkeys(["", "ok", "ranked", "below_floor"], "ok"),
    **{status: status for status in [*FAILURES, GROUP_FAILED, "invalid"]},
}
_IDENTITY = ("board", "solver", "group", "case", *RUN_LABELS)


def read_score_sheet(sheet: Sheet, metric: str = "hr") -> dict[str, Table]:
    """The scores of each board, under "" if there is no column `board`.

    `metric` is what an unlabelled wide table holds, and stands in for a missing column `hr`.
    """
    check_header(sheet, [*DEFAULTS, "patient", "board", "metric", "value"])
    header = set(sheet.header)
    long = "solver" in header and header & UNITS and header & {"hr", metric}
    values = [] if long else value_columns(sheet, metric)
    pieces = []
    for block in blocks(sheet):
        labels = _labels(block)
        pieces.append(melted(block, labels, values) if values else labels)
    columns = stacked(pieces)
    columns["group"] = next(columns[key] for key in ("patient", "group", "case") if key in columns)
    columns.setdefault("case", columns["group"])
    identity = [name for name in _IDENTITY if name in columns]
    _check_once(columns, [*identity, *(["metric"] if values else [])], sheet.name)
    if values:
        columns = pivoted(columns, identity, sheet.name)
    if (main := "hr" if "hr" in columns else metric) not in columns:
        raise CtkitError(f"{sheet.name} has no scores of {metric}. {EXPECTED}")
    table = completed(columns)
    gaps = (table["status"] == "ok") & np.isnan(table[main])
    table["status"] = np.where(gaps, "missing", table["status"])
    for column, other in [("solver", "group"), ("group", "solver")]:
        _check_spelling(table[column], table[other], sheet.name)
    if "board" not in columns:
        return {"": table}
    return {name: taken(table, columns["board"] == name) for name in distinct(columns["board"])}


def _labels(block: Block) -> Table:
    """Every column that ctkit knows by its name."""
    columns = {"line": block.lines}
    for name in block.sheet.header:
        if name in {"solver", "board", *UNITS}:
            columns[name] = block.texts(name, required=True)
        elif name in RUN_LABELS:
            columns[name] = block.converted(name, _run_label, object)
        elif name in TEXTS:
            columns[name] = block.texts(name)
        elif name in NUMBERS:
            columns[name] = block.numbers(name)
        elif name in FLAGS:
            columns[name] = block.words(name, TRUTH | {"": FLAGS[name]}, bool)
        elif name == "status":
            columns[name] = block.words(name, _STATUSES)
    return columns


def _run_label(cell: str) -> str:
    """pandas writes the seed 1 as 1.0 once its column has a gap."""
    return "" if cell.lower() in NO_VALUE else re.sub(r"^(\d+)[.,]0+$", r"\1", cell)


def _check_once(columns: Table, identity: list[str], name: str) -> None:
    first = first_alike(*(columns[key] for key in identity))
    if (row := first_true(first != np.arange(len(first)))) is not None:
        raise CtkitError(
            f"{name}, line {columns['line'][row]}: {columns['solver'][row]} has the case "
            f"{columns['case'][row]} a second time. Keep one line, or tell repeated runs apart "
            "with a column 'seed'."
        )


def _check_spelling(column: NDArray, other: NDArray, name: str) -> None:
    """One name spelled in two ways would count as two, each with gaps that score 0."""
    spellings: dict[str, list[str]] = {}
    for word in distinct(column):
        key = unicodedata.normalize("NFKC", word).casefold().rstrip(".")
        # A spreadsheet drops leading zeros.
        spellings.setdefault(key.lstrip("0"), []).append(word)
    pairs = [pair for similar in spellings.values() for pair in itertools.combinations(similar, 2)]
    rows = rows_of(column) if pairs else {}
    for a, b in pairs:
        if set(other[rows[a]]).isdisjoint(other[rows[b]]):
            raise CtkitError(
                f"{name} has both '{a}' and '{b}', each where the other is missing. Spell them "
                "alike, or clearly apart."
            )
