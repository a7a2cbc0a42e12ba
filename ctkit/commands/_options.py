"""The arguments and flags that mean the same in every command."""

from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import Annotated, TextIO

from typer import Argument, Option

from ctkit.files.streams import standard_output
from ctkit.report.terminal import Row
from ctkit.report.text import brief_table, format_table


class TableFormat(StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSON = "json"
    MARKDOWN = "markdown"
    LATEX = "latex"


def _input(metavar: str, what: str) -> object:
    text = f"{what}. Without one, or with '-', standard input is read."
    return Argument(metavar=metavar, help=text)


ScansInput = Annotated[str | None, _input("SCANS", "A file of scans")]
ImagesInput = Annotated[str | None, _input("IMAGES", "A file of images")]
CasesInput = Annotated[str | None, _input("FILE", "A file of scans or images")]
AnyInput = Annotated[str | None, _input("FILE", "A ctkit file")]
Output = Annotated[
    str | None,
    Option(
        "-o",
        "--output",
        metavar="FILE",
        help="The file to write. Without it, the result goes to standard output.",
    ),
]
Format = Annotated[
    TableFormat | None,
    Option(
        "--format",
        help="How to print the table. The plain table has the main columns; csv and json have all.",
    ),
]
Seed = Annotated[int, Option(metavar="K", min=0, help="The seed of all random numbers.")]
Threads = Annotated[
    int | None,
    Option(
        metavar="N", min=1, help="The number of CPU threads. By default there is one for each core."
    ),
]
Device = Annotated[
    str,
    Option("--device", metavar="DEVICE", help="Where to compute: auto, cpu, cuda, cuda:N or mps."),
]
Backend = Annotated[
    str,
    Option(
        "--backend",
        metavar="NAME",
        help="The implementation of the projector: auto, cpu, triton or pyronn.",
    ),
]
Budget = Annotated[str | None, Option(metavar="TIME", help="A time limit, such as 90s, 20m or 2h.")]
Shard = Annotated[
    str | None,
    Option(
        metavar="I/N",
        help="Divide the cases into N parts, and process only part I, counted from 1. 'ctkit "
        "merge' joins the parts.",
    ),
]
Outside = Annotated[
    str | None,
    Option(
        metavar="MODE",
        help="What to do with matter outside the image's grid, such as a table: subtract its "
        "line integrals, or keep them. The default is what the model was trained with, "
        "or else subtract, but keep for fbp.",
    ),
]
Preset = Annotated[
    str | None,
    Option(
        metavar="NAME", help="Use the solver's published settings for a data set: mayo or breast."
    ),
]
Config = Annotated[
    str | None, Option(metavar="FILE", help="A TOML file of the solver's parameters.")
]
Set = Annotated[
    list[str] | None,
    Option(
        "--set",
        metavar="KEY=VALUE",
        help="Set one parameter of the solver; 'ctkit solvers NAME' lists them. May be repeated.",
    ),
]
Units = Annotated[
    str | None,
    Option(
        metavar="U",
        help="The units of bare images: 1/mm, 1/cm or hu. By default they are 1/mm, or hu if "
        "the values go far below 0, as those of air do.",
    ),
]
Scale = Annotated[
    float | None,
    Option(metavar="X", help="Multiply the values of bare arrays by this, before --offset."),
]
Offset = Annotated[
    float | None,
    Option(metavar="X", help="Add this to the values of bare arrays, as -1024 for HU + 1024."),
]
Patients = Annotated[
    str,
    Option(
        metavar="RULE",
        help="Who is one patient: each folder, file or image, one (all together), or DICOM's "
        "id or name. Anything else is a regular expression that finds the patient in "
        "each file's path, such as 'L[0-9]+'. With auto, it is told from the files.",
    ),
]
Window = Annotated[
    tuple[float, float] | None,
    Option(
        metavar="LOW HIGH",
        help="The window in 1/mm, in place of the data's own. It is used for display, and "
        "sets the metric's foreground.",
    ),
]


ShownUnits = Annotated[
    str | None,
    Option(
        "--units",
        metavar="U",
        help="The units of the window and of what is shown: hu or 1/mm. By default, clinical "
        "images are shown in HU.",
    ),
]
ShownWindow = Annotated[
    tuple[str, str] | None,
    Option(
        "--window",
        metavar="LOW HIGH",
        help="The display window, in 1/mm unless --units says hu; or one of the words soft-tissue, "
        "lung, bone and brain.",
    ),
]


def print_table(
    rows: Sequence[Row],
    style: TableFormat | None,
    to: TextIO | None = None,
    *,
    columns: Sequence[str] = (),
    remarks: Mapping[str, str] | None = None,
) -> None:
    """`columns` and `remarks` shape the plain table alone, as in `brief_table`."""
    style = style or TableFormat.TABLE
    if style is TableFormat.TABLE and columns:
        text = brief_table(rows, columns, remarks)
    else:
        text = format_table(rows, style)
    print(text, end="", file=to or standard_output(), flush=True)
