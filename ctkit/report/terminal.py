"""Text and tables for a terminal: safe to print, and narrow enough to read."""

import re
import shutil
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from ctkit.errors import some
from ctkit.files.streams import standard_output

Row = Mapping[str, Any]
_KEPT_SPACE = "\ue000"  # of private use
# With Unicode's line breaks, and the marks that would turn the rest of a line around.
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")

# A column is not worth a terminal's width if it holds nothing but this.
_USUAL = {"failed": 0, "seen": 0, "runs": 1, "finished": True, "verified": True, "no_proposal": 0}
_WIDTH = 100  # where no terminal gives one
_SENTENCE_WIDTH = 24  # sooner than wrap a sentence more tightly, a column is left out

# A table that is too wide loses columns from the right, but never one that says what a row is,
# what is wrong with it, or its main result and how sure that is.
_NAMES = {"solver", "a", "b", "case", "board", "workspace", "name", "test", "file", "parameter"}
_LABELS = {"rank", "iteration", "change", "design", "factor", "axis", "value", "meaning"}
_FLAWS = {*_USUAL, "status", "verdict", "reproduced", "exceeds_noise", "accepted", "warnings"}
_KEPT = _NAMES | _LABELS | _FLAWS | {"hr", "mean_diff", "effect", "ci_low", "ci_high", "p_holm"}
_KEPT |= {"insert", "d_cho", "d_cho_low", "d_cho_high"}
_LAST_TO_GO = ["gain", "rmse", "psnr", "bias_hu", "rmse_hu", "ssim", "p", "p_t", "strongest_factor"]
_LAST_TO_GO += ["d_npwe", "noise_hu", "measured_hu"]
_REMARKS = ("note", "reason", "diagnosis", "same_as", "cause")  # these move below the table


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


class _Column(NamedTuple):
    """The texts of a column, heading first, and its width unwrapped, wrapped, and at the least."""

    texts: list[str]
    is_numeric: bool
    full: int
    wrapped: int
    least: int


def _column(name: str, values: list[Any], is_numeric: bool) -> _Column:
    from rich.cells import cell_len

    texts = [rounded(value) for value in (name, *values)]
    cells = set(texts[1:])
    words = cells if is_numeric or name in _NAMES else " ".join(cells).split()
    least = max(map(cell_len, [*texts[0].split(), *words]), default=0)
    longest = max(map(cell_len, cells), default=0)
    wrapped = max(least, min(longest, _SENTENCE_WIDTH))
    return _Column(texts, is_numeric, max(longest, cell_len(texts[0])), wrapped, least)


def terminal_table(names: list[str], cells: list[list[Any]], whole: bool) -> str:
    """A number or a name is never cut, so a table of long names can still be too wide."""
    columns = {
        name: _column(name, [row[index] for row in cells], is_numeric)
        for index, (name, is_numeric) in enumerate(
            zip(names, numeric_columns(names, cells), strict=True)
        )
    }
    if whole or _excess(column.full for column in columns.values()) <= 0:
        return _drawn(columns)
    rows = [dict(zip(names, row, strict=True)) for row in cells]
    remarks = [
        f"{subject_of(row)}: {'same as ' * (name == 'same_as')}{row[name]}"
        for row in rows
        for name in _REMARKS
        if row.get(name)
    ]
    shown = {n: c for n, c in columns.items() if n not in _REMARKS and says_something(rows, n)}
    spare = [name for name in reversed(shown) if name not in {*_KEPT, *_LAST_TO_GO, names[0]}]
    spare += [name for name in _LAST_TO_GO if name in shown]
    gone = set()
    while spare and _excess(column.wrapped for column in shown.values()) > 0:
        gone.add(name := spare.pop(0))
        del shown[name]
    left_out = some([name for name in names if name in gone], 4)
    hint = left_out and f"Left out: {left_out}. --format json has all columns."
    return _drawn(shown) + lines_below([*dict.fromkeys(remarks), hint])


def _width() -> int:
    return shutil.get_terminal_size().columns if standard_output().isatty() else _WIDTH


def _excess(widths: Iterable[int]) -> int:
    return sum(width + 2 for width in widths) - 2 - _width()


def _drawn(columns: dict[str, _Column]) -> str:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    widths = {name: column.full for name, column in columns.items()}
    for floor in ("wrapped", "least"):
        for name in sorted(widths, key=widths.__getitem__, reverse=True):
            narrower = widths[name] - max(0, _excess(widths.values()))
            widths[name] = max(narrower, getattr(columns[name], floor))
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    body = []
    for column, width in zip(columns.values(), widths.values(), strict=True):
        texts = (text if len(text) <= width else _fill(text, width) for text in column.texts)
        # rich would drop a Numeral's last space, which keeps it in line with a marked one.
        heading, *cells = (Text(re.sub(" $", _KEPT_SPACE, text)) for text in texts)
        table.add_column(heading, justify="right" if column.is_numeric else "left")
        body.append(cells)
    for row in zip(*body, strict=True):
        table.add_row(*row)
    console = Console(width=100_000, force_terminal=standard_output().isatty())
    with console.capture() as captured:
        console.print(table)
    lines = captured.get().replace(_KEPT_SPACE, " ").splitlines()
    return "".join(f"{line.rstrip()}\n" for line in lines)


def _fill(text: str, width: int, indent: str = "") -> str:
    return textwrap.fill(
        text, width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )


def lines_below(remarks: Iterable[str]) -> str:
    lines = [_fill(printable(remark), _width(), "  ") for remark in remarks if remark]
    return "".join(f"\n{line}" for line in lines) + "\n" * bool(lines)


def says_something(rows: Sequence[Row], name: str) -> bool:
    return any(row[name] not in (None, "", _USUAL.get(name)) for row in rows)


def subject_of(row: Row) -> str:
    if row.get("insert"):
        return f"{row['solver']}, insert {row['insert']}"
    if "solver" in row:
        return f"{row['solver']} on {row['board']}" if "board" in row else row["solver"]
    if "iteration" in row:
        return f"{row.get('workspace', '')} iteration {row['iteration']}".strip()
    return f"{row['a']} against {row['b']}" if "a" in row else str(next(iter(row.values())))
