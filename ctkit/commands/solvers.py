from typing import Annotated

from typer import Argument

from ctkit.commands._declare import HelpSection, command
from ctkit.commands._options import Format, Preset, TableFormat, print_table
from ctkit.commands._solving import call_solver, own_code
from ctkit.files.streams import standard_output


@command(
    "solvers",
    HelpSection.SOLVE,
    {
        "All solvers": "ctkit solvers",
        "One solver, its source and its parameters": "ctkit solvers tv-iterative",
        "The published parameter counts": "ctkit solvers --preset mayo --format csv",
    },
)
def solvers(
    name: Annotated[
        str | None,
        Argument(metavar="NAME", help="The solver to describe: its name, FILE.py or FILE.py:NAME."),
    ] = None,
    preset: Preset = None,
    style: Format = None,
) -> None:
    """List the solvers, or describe one.

    The column physics says how a solver uses the forward model beyond a first FBP: not at all
    (none), once (single), in each iteration (in-loop), or to fit weights to each scan (per-scene).
    The column params is the number of learned weights.

    --format csv and json add each solver's citation, and how it departs from that publication. For
    a single solver, json also gives its parameters.
    """
    from ctkit.solving import catalogue

    entries = call_solver("ctkit.solving.catalogue:entries", own_code(name), source=name)
    rows = catalogue.solver_rows(entries, preset)
    if style is TableFormat.CSV or (style is TableFormat.JSON and name is None):
        print_table(rows, style)
    elif name is None:
        print_table([{key: row[key] for key in catalogue.SUMMARY} for row in rows], style)
    elif style is TableFormat.JSON:
        print_table([rows[0] | {"parameters": catalogue.parameters(entries[0], preset)}], style)
    else:
        (entry,) = entries
        if style in (None, TableFormat.TABLE):
            print(catalogue.introduction(entry, preset), end="\n\n", file=standard_output())
        print_table(catalogue.parameter_rows(entry, preset), style)
