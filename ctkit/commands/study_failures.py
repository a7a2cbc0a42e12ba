from typing import Annotated

from typer import Argument, Option

from ctkit.commands._declare import HelpSection, command
from ctkit.commands._options import Format, print_table


@command(
    "study failures", HelpSection.STUDY, {"What failed, and why": "ctkit study failures small"}
)
def study_failures(
    folder: Annotated[str, Argument(metavar="DIR", help="A study's output folder.")],
    remove: Annotated[
        bool,
        Option(
            "--remove",
            help="Remove the records of the failures, so that make tries these jobs again. A "
            "search that ran but kept no iteration stays.",
        ),
    ] = False,
    style: Format = None,
) -> None:
    """List the jobs of a study that failed."""
    from ctkit.study.jobs import failures

    print_table(failures(folder, remove=remove), style)
