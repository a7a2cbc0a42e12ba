"""Rows as a terminal table, CSV, JSON, Markdown or LaTeX. Text stays text in each."""

import csv
import io
import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ctkit.files.csv_text import escaped_cell
from ctkit.report.terminal import (
    Numeral,
    Row,
    lines_below,
    numeric_columns,
    rounded,
    says_something,
    subject_of,
    terminal_table,
)

_EXPONENT = re.compile(r"(?<=\d)e([-+]\d+)$")
_LATEX = {char: "\\" + char for char in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "`": r"\textasciigrave{}",
    "±": r"$\pm$",
    "†": r"$^\dagger$",
    "′": "$'$",
}
# pdfLaTeX has Greek letters only in formulas.
_GREEK = "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau"
_GREEK += " upsilon phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega"
_LATEX |= {
    letter: f"$\\{name}$"
    for letter, name in zip("αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ", _GREEK.split(), strict=True)
}


def format_table(rows: Sequence[Row], style: str = "table") -> str:
    """CSV and JSON keep every digit; the others round for the eye. None and NaN are left empty."""
    columns = list(dict.fromkeys(name for row in rows for name in row))
    cells = [[plain_value(row.get(name)) for name in columns] for row in rows]
    return _STYLES[style](columns, cells)


def brief_table(
    rows: Sequence[Row], columns: Iterable[str], remarks: Mapping[str, str] | None = None
) -> str:
    """A plain table of those `columns` that say something.

    `remarks` are columns of sentences, which go below the table, each with the words that lead in.
    """
    remarks = remarks or {}
    names = [name for name in columns if name not in remarks and says_something(rows, name)]
    below = [
        f"{subject_of(row)}: {lead_in}{row[name]}"
        for row in rows
        for name, lead_in in remarks.items()
        if row.get(name)
    ]
    table = format_table([{name: row.get(name) for name in names} for row in rows])
    return table + lines_below(dict.fromkeys(below))


def plain_value(value: Any) -> Any:
    """A Python value for a NumPy one, and None for NaN."""
    value = value.item() if hasattr(value, "item") else value
    return None if isinstance(value, float) and math.isnan(value) else value


def _json(columns: list[str], cells: list[list[Any]]) -> str:
    def finite(value: Any) -> Any:  # JSON has no infinity
        return None if isinstance(value, float) and math.isinf(value) else value

    rows = [dict(zip(columns, map(finite, row), strict=True)) for row in cells]
    return json.dumps(rows, indent=1, ensure_ascii=False) + "\n"


def _csv(columns: list[str], cells: list[list[Any]]) -> str:
    def inert(value: Any) -> Any:
        return escaped_cell(value) if isinstance(value, str) else value

    def line(row: Sequence[Any]) -> str:
        # The writer quotes a line break only if it is part of its own ending, which has both kinds.
        text = io.StringIO()
        csv.writer(text).writerow(map(inert, row))
        return text.getvalue().removesuffix("\r\n") + "\n"

    return "".join(map(line, [columns, *cells]))


def _markdown(columns: list[str], cells: list[list[Any]]) -> str:
    def escaped(value: Any) -> str:
        return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", rounded(value))

    rule = ["---:" if right else "---" for right in numeric_columns(columns, cells)]
    lines = [map(escaped, columns), rule, *(map(escaped, row) for row in cells)]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def latex_text(text: str) -> str:
    escaped = text.translate(str.maketrans(_LATEX))
    return re.sub("-(?=-)", "-{}", escaped)  # two hyphens would be set as a dash


def latex_number(number: str) -> str:
    """For math mode, which would set 1e-08 as an italic e, a minus and 08."""
    return _EXPONENT.sub(lambda found: rf" \times 10^{{{int(found[1])}}}", number)


def _latex(columns: list[str], cells: list[list[Any]]) -> str:
    def cell(value: Any) -> str:
        if isinstance(value, float | Numeral) and _EXPONENT.search(number := rounded(value)):
            return f"${latex_number(number)}$"
        return latex_text(rounded(value))

    def line(row: Sequence[Any]) -> str:
        return " & ".join(map(cell, row)) + r" \\"

    sides = "".join("r" if right else "l" for right in numeric_columns(columns, cells))
    head = [rf"\begin{{tabular}}{{{sides}}}", r"\hline", line(columns), r"\hline"]
    return "\n".join([*head, *map(line, cells), r"\hline", r"\end{tabular}", ""])


_STYLES = {
    "table": terminal_table,
    "csv": _csv,
    "json": _json,
    "markdown": _markdown,
    "latex": _latex,
}
