from typing import Annotated

from typer import Argument

from ctkit.commands._declare import HelpSection, command


@command("study init", HelpSection.STUDY, {"Three boards": "ctkit study init breast my-study"})
def study_init(
    name: Annotated[
        str,
        Argument(
            metavar="NAME", help="The study: compare, breast, low-dose, factors, mayo or helsinki."
        ),
    ],
    folder: Annotated[str, Argument(metavar="DIR", help="The folder to copy it to.")],
) -> None:
    """Copy a Makefile study, to run or edit.

    Run it with 'make -C DIR -j SCALE=smoke', and give helsinki its DATA too. The larger scales are
    small, full and paper. The study ends by writing a report.
    """
    from ctkit.study.templates import init_study

    init_study(name, folder)
