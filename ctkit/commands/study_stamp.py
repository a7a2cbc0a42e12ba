from typing import Annotated

from typer import Argument, Option

from ctkit.commands._declare import HelpSection, command


@command(
    "study stamp",
    HelpSection.STUDY,
    {"For the rule that imports a folder": "ctkit study stamp out data patients --text '512 0.8'"},
)
def study_stamp(
    out: Annotated[str, Argument(metavar="DIR", help="A study's output folder.")],
    name: Annotated[str, Argument(metavar="NAME", help="The name of the stamp.")],
    data: Annotated[str, Argument(metavar="PATH", help="The file or folder that the rule reads.")],
    text: Annotated[
        str, Option("--text", metavar="TEXT", help="The rule's settings, which count too.")
    ] = "",
    parts: Annotated[
        list[str] | None,
        Option("--part", metavar="DIR", help="Count only this folder of PATH. May be repeated."),
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Write nothing.")] = False,
) -> None:
    """Print a prerequisite that changes when a study's data do.

    A Makefile calls this as $(call input,NAME,PATH,TEXT). What counts is what the files hold, and
    their names within PATH, so touching or copying them changes nothing. They are read again only
    if one was written since. Data that were removed count as unchanged.
    """
    from ctkit.study.inputs import input_stamp

    print(input_stamp(out, name, data, text=text, parts=parts or (), dry_run=dry_run))
