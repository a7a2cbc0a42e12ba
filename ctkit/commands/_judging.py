"""What score, rank and stattest share."""

from collections.abc import Sequence
from typing import Annotated

from typer import Argument, Option

from ctkit.commands._options import TableFormat, print_table
from ctkit.errors import UsageError, suggest
from ctkit.report.tables import Row, printable

ScoresInput = Annotated[
    list[str] | None,
    Argument(
        metavar="SCORES",
        help="Scores files, or CSV or .xlsx tables; left out or '-' is standard input.",
    ),
]
TableOutput = Annotated[
    str | None, Option("-o", "--output", metavar="FILE", help="Also write the table as HDF5.")
]
Exclude = Annotated[
    list[str] | None,
    Option(metavar="NAME", help="Leave out a solver, or all that match 'tv-*'. May be repeated."),
]
ColumnNames = Annotated[
    str | None, Option("--columns", metavar="A,B,...", help="Print only these columns.")
]

# A column is not worth a terminal's width if it holds nothing but this.
_USUAL = {"failed": 0, "seen": 0, "runs": 1}


def prints_table(style: str | None, output: str | None) -> bool:
    if style and output == "-":
        raise UsageError("--format and '-o -' both ask for standard output. Leave one out.")
    return output != "-"


def print_rows(rows: Sequence[Row], style: TableFormat | None, columns: str | None) -> None:
    """The plain table leaves out the columns that say nothing, and has its notes below it."""
    if columns is not None:
        names = [name.strip() for name in columns.split(",")]
        if unknown := [name for name in names if name not in rows[0]]:
            raise UsageError(f"no column '{unknown[0]}'. {suggest(unknown[0], rows[0])}")
        print_table([{name: row[name] for name in names} for row in rows], style)
    elif style in (None, TableFormat.TABLE):
        names = [name for name in rows[0] if name != "note" and _says_something(rows, name)]
        print_table([{name: row[name] for name in names} for row in rows], style)
        if notes := [f"{_subject(row)}: {row['note']}" for row in rows if row.get("note")]:
            print("", *map(printable, notes), sep="\n", flush=True)
    else:
        print_table(rows, style)


def _says_something(rows: Sequence[Row], name: str) -> bool:
    return any(row[name] not in (None, _USUAL.get(name)) for row in rows)


def _subject(row: Row) -> str:
    if "solver" not in row:
        return f"{row['a']} against {row['b']}"
    return f"{row['solver']} on {row['board']}" if "board" in row else row["solver"]
