"""Text and tables for a terminal: safe to print, and narrow enough to read."""

import re
import shutil
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ctkit.files.streams import standard_output

Row = Mapping[str, Any]
_KEPT_SPACE = "\ue000"  # a private-use character, which stands for a space that rich must keep
# Control characters, Unicode's line breaks, and the marks that reverse the rest of a line.
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")

# These values tell of no flaw, so a column that holds nothing else says nothing.
_USUAL = {"failed": 0, "seen": 0, "runs": 1, "finished": True, "verified": True, "no_proposal": 0}
_WIDTH = 100  # where no terminal gives one


class Numeral(str):
    """Text that is aligned like a number."""


def printable(text: str) -> str:
    """Text that cannot move a terminal's cursor or break a line."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


def rounded(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        if value == 0 or 0.01 <= abs(value) < 10:
            return f"{value:.4f}"
        return f"{value:.2f}" if 10 <= abs(value) < 1e6 else f"{value:.2e}"
    return printable(str(value))


def numeric_columns(columns: list[str], cells: list[list[Any]]) -> list[bool]:
    def is_number(value: Any) -> bool:
        return isinstance(value, Numeral) or not isinstance(value, str | bool)

    return [all(is_number(row[i]) for row in cells) for i in range(len(columns))]


def terminal_table(names: list[str], cells: list[list[Any]]) -> str:
    """Text wraps at its spaces. No word or number is cut, so a table can still be too wide."""
    from rich import box
    from rich.cells import cell_len
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    # A Numeral may end in a space, which keeps its digits in line with those of a marked one.
    texts = [[re.sub(" $", _KEPT_SPACE, rounded(value)) for value in row] for row in cells]
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    words_width = 0
    for index, is_numeric in enumerate(numeric_columns(names, cells)):
        heading = printable(names[index]).split(" ")
        column = {row[index] for row in texts}
        longest_word = max(map(cell_len, [*heading, *" ".join(column).split(" ")]))
        words_width += longest_word
        table.add_column(
            Text("\n".join(heading)),
            justify="right" if is_numeric else "left",
            min_width=longest_word,
            no_wrap=not any(" " in text for text in column),
        )
    for row in texts:
        table.add_row(*map(Text, row))
    gaps = len(names) - 1
    if words_width + 2 * gaps > _width():
        table.padding = 0  # which leaves one space between the columns, not two
    width = max(_width(), words_width + gaps)  # with less, rich would cut words
    console = Console(width=width, force_terminal=standard_output().isatty())
    with console.capture() as captured:
        console.print(table, crop=False)
    lines = captured.get().replace(_KEPT_SPACE, " ").splitlines()
    return "".join(f"{line.rstrip()}\n" for line in lines)


def _width() -> int:
    return shutil.get_terminal_size().columns if standard_output().isatty() else _WIDTH


def lines_below(remarks: Iterable[str]) -> str:
    """The remarks under a table, after an empty line."""
    wrapper = textwrap.TextWrapper(
        _width(), subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
    )
    text = "".join(f"{wrapper.fill(printable(remark))}\n" for remark in remarks if remark)
    return f"\n{text}" if text else ""


def says_something(rows: Sequence[Row], name: str) -> bool:
    return any(row.get(name) not in (None, "", _USUAL.get(name)) for row in rows)


def subject_of(row: Row) -> str:
    if row.get("insert"):
        return f"{row['solver']}, insert {row['insert']}"
    if "solver" in row:
        return f"{row['solver']} on {row['board']}" if "board" in row else row["solver"]
    if "iteration" in row:
        return f"{row.get('workspace', '')} iteration {row['iteration']}".strip()
    return f"{row['a']} against {row['b']}" if "a" in row else str(next(iter(row.values())))
