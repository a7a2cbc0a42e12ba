from typing import Annotated

from typer import Option

from ctkit.commands._declare import HelpSection, command
from ctkit.commands._options import CasesInput, Output


@command(
    "select",
    HelpSection.DATA,
    {
        "The first ten cases": "ctkit select scans.h5 --cases 1-10 -o few.h5",
        "Two patients": "ctkit select images.h5 --groups L014,L056 -o two.h5",
        "By a part of the id": "ctkit select discs.h5 --cases '*solid*' -o solid.h5",
    },
)
def select(
    file: CasesInput = None,
    cases: Annotated[
        list[str] | None,
        Option(
            metavar="LIST",
            help="Keep these cases. Give ids, places counted from 1, or ranges of places such as "
            "3-7, with commas between them. May be repeated.",
        ),
    ] = None,
    groups: Annotated[
        list[str] | None,
        Option(
            metavar="LIST",
            help="Keep all cases of these groups, with commas between them. A patient may also be "
            "named by their id. May be repeated.",
        ),
    ] = None,
    output: Output = None,
) -> None:
    """Keep a part of a file of scans or images.

    With both flags, the output has the cases that either one names. They keep their order and all
    that the file holds about them, and reconstructions keep the record of their run.

    In a name, * stands for any text, but a patient's id must be written in full. A number that is
    also an id counts as that id. FILE may be a folder of scans, with -o FOLDER/.
    """
    from ctkit.files.select import select

    select(file, output, cases=cases or (), groups=groups or ())
