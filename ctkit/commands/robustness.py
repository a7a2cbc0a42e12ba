from typing import Annotated

from typer import Argument, Option

from ctkit.commands._declare import HelpSection, command
from ctkit.commands._judging import (
    ColumnNames,
    Exclude,
    HigherIsBetter,
    Metric,
    Notes,
    Searches,
    print_rows,
    prints_table,
)
from ctkit.commands._options import Format

# What the plain tables leave to --columns and the other formats.
_DETAILS = {
    "summary": ["physics", "prior", "n", "worst_case", "hr_raw_worst"],
    "crossings": ["a_leads_at", "b_leads_at"],
}


@command(
    "robustness",
    HelpSection.JUDGE,
    {
        "Mean and worst-case headroom": "ctkit robustness mixed.h5",
        "Where the order changes with the dose": (
            "ctkit robustness scores-1e4.h5 scores-1e5.h5 scores-1e6.h5 --table crossings"
        ),
        "Everything, as a page": "ctkit robustness sample.h5 --sweep sweep.h5 -o report.html",
    },
)
def robustness(
    scores: Annotated[
        list[str] | None,
        Argument(
            metavar="SCORES...",
            help="Scores files, or long tables with a column for each factor. Without "
            "one, or with '-', standard input is read.",
        ),
    ] = None,
    table: Annotated[
        str,
        Option(
            metavar="NAME",
            help="The table to print: summary, sensitivity, curves, crossings or groups.",
        ),
    ] = "summary",
    sweep: Annotated[
        list[str] | None,
        Option(
            metavar="SCORES",
            help="The scores of a sweep, in which the same phantoms were scanned at several "
            "levels of a factor. They are analysed separately. May be repeated.",
        ),
    ] = None,
    factors: Annotated[
        list[str] | None,
        Option(
            "--factor",
            metavar="NAME",
            help="The name of a per-case value or a column to analyse as a factor. May be "
            "repeated.",
        ),
    ] = None,
    metric: Metric = "hr",
    higher_is_better: HigherIsBetter = None,
    exclude: Exclude = None,
    title: Annotated[str, Option(metavar="TEXT", help="The page's title.")] = "Robustness",
    notes: Notes = None,
    tuned: Searches = None,
    columns: ColumnNames = None,
    style: Format = None,
    output: Annotated[
        str | None, Option("-o", "--output", metavar="FILE", help="Also write a web page.")
    ] = None,
) -> None:
    """Show how solvers fare when the conditions change.

    The table summary gives each solver's mean and worst headroom. The table sensitivity gives the
    effect of each factor on each solver, and curves gives the mean score at each level of a factor.
    The table crossings lists where two solvers change places, and groups averages over the solvers
    that share their physics or their prior.

    The factors are the values that 'ctkit study design' planned, and those that insert-lesions,
    degrade and simulate-noise recorded. --factor chooses other per-case values instead. One case
    may appear in several files, under different conditions.
    """
    from ctkit.report.robustness import robustness

    printing = prints_table(style, output)
    rows = robustness(
        scores or "-",
        output,
        sweep=sweep,
        factors=factors or (),
        metric=metric,
        higher_is_better=higher_is_better,
        table=table,
        exclude=exclude or (),
        title=title,
        notes=notes or (),
        tuned=tuned or (),
    )
    if printing:
        print_rows(rows, style, columns, _DETAILS.get(table, ()))
